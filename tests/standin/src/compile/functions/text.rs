//! String functions.

use crate::compile::typed::common_type;
use crate::compile::{Compiler, Typed};
use crate::error::Result;
use crate::types::{IntoValue, Payload, Size, TextType, Type, Value, text};

/// The longest type of the same kind, for results whose length is not known.
fn widened(ty: TextType) -> TextType {
    TextType {
        size: ty.size.limit().map_or(Size::Max, |_| {
            Size::Var(if ty.unicode { 4000 } else { 8000 })
        }),
        ..ty
    }
}

fn varying(ty: TextType) -> Type {
    Type::Text(TextType {
        size: ty
            .size
            .limit()
            .map_or(Size::Max, |length| Size::Var(length as u16)),
        ..ty
    })
}

/// How many characters to skip and to take, from a start counted from 1 and a length.
fn span(start: i64, length: i64) -> Result<(usize, usize)> {
    if length < 0 {
        bail!(
            537,
            "Invalid length parameter passed to the LEFT or SUBSTRING function."
        );
    }
    Ok((
        (start.max(1) - 1) as usize,
        length.saturating_add(start.min(1) - 1).max(0) as usize,
    ))
}

fn piece(value: &str, start: i64, length: i64) -> Result<Value> {
    let (skipped, taken) = span(start, length)?;
    Ok(text::from_units(text::units(value).skip(skipped).take(taken)).into())
}

impl Compiler<'_> {
    pub(in crate::compile) fn as_text(&mut self, value: Typed) -> Result<(Typed, TextType)> {
        if let Type::Text(ty) = value.ty {
            return Ok((value, ty));
        }
        let ty = TextType {
            unicode: false,
            size: Size::Var(64),
            collation: self.context.collation(),
        };
        Ok((self.coerce(value, Type::Text(ty))?, ty))
    }

    fn hash_bytes(&mut self, algorithm: &Typed, input: &Typed) -> Result<Typed> {
        let algorithm = self.evaluate(algorithm.clone(), self.sysname())?;
        if algorithm.is_null() || !algorithm.str().eq_ignore_ascii_case("SHA2_256") {
            unsupported!("HASHBYTES with any algorithm but SHA2_256");
        }
        let (ty, result) = (input.ty, Type::Binary(Size::Var(8000)));
        if !matches!(ty, Type::Text(_) | Type::Binary(_)) {
            bail!(
                8116,
                "Argument data type {} is invalid for argument 2 of hashbytes function.",
                ty.name()
            );
        }
        Ok(
            self.apply(std::slice::from_ref(input), result, move |values| {
                let digest = match ty {
                    Type::Text(text) => openssl::sha::sha256(&text.encode(values[0].str())),
                    _ => openssl::sha::sha256(values[0].bytes()),
                };
                Ok(digest.to_vec().into())
            }),
        )
    }

    pub(super) fn text_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let collation = self.context.collation();
        let character = |unicode| TextType {
            unicode,
            size: Size::Fixed(1),
            collation,
        };
        Ok(Some(match (name, arguments) {
            ("DATALENGTH", &[Typed { ty, .. }]) => {
                let result = if ty.size() == Some(Size::Max) {
                    Type::BigInt
                } else {
                    Type::Int
                };
                self.apply(arguments, result, move |values| {
                    Ok(ty.byte_length(&values[0]).into_value())
                })
            }
            ("HASHBYTES", [algorithm, input]) => self.hash_bytes(algorithm, input)?,
            ("CHAR", [_]) => self.call(
                arguments,
                &[Type::Int],
                Type::Text(character(false)),
                move |values| {
                    Ok(u8::try_from(values[0].int())
                        .ok()
                        .map(|byte| {
                            TextType {
                                unicode: false,
                                size: Size::Max,
                                collation,
                            }
                            .decode(&[byte])
                        })
                        .into_value())
                },
            )?,
            ("NCHAR", [_]) => self.call(
                arguments,
                &[Type::Int],
                Type::Text(character(true)),
                |values| {
                    Ok(u16::try_from(values[0].int())
                        .ok()
                        .map(|unit| text::from_units([unit]))
                        .into_value())
                },
            )?,
            ("CONCAT", [_, _, ..]) => {
                let mut parts = Vec::new();
                for argument in arguments {
                    let (part, _) = self.as_text(argument.clone())?;
                    parts.push(part.moved(format!("ifnull({part}, '')")));
                }
                let ty = common_type(&parts)?;
                self.concatenate(parts, ty)?.never_null()
            }
            (
                "SUBSTRING",
                [
                    Typed {
                        ty: Type::Binary(size),
                        ..
                    },
                    _,
                    _,
                ],
            ) => {
                let ty = Type::Binary(
                    size.limit()
                        .map_or(Size::Max, |length| Size::Var(length as u16)),
                );
                self.call(arguments, &[ty, Type::BigInt, Type::BigInt], ty, |values| {
                    let (skipped, taken) = span(values[1].int(), values[2].int())?;
                    Ok(Value::Blob(
                        values[0]
                            .bytes()
                            .iter()
                            .skip(skipped)
                            .take(taken)
                            .copied()
                            .collect(),
                    ))
                })?
            }
            ("LEN" | "UNICODE" | "UPPER" | "LOWER" | "LTRIM" | "RTRIM" | "QUOTENAME", [_])
            | ("LEFT" | "RIGHT" | "REPLICATE", [_, _])
            | ("SUBSTRING" | "REPLACE", [_, _, _]) => self.function_of_text(name, arguments)?,
            _ => return Ok(None),
        }))
    }

    /// A function whose first argument is the text to work on.
    fn function_of_text(&mut self, name: &str, arguments: &[Typed]) -> Result<Typed> {
        let (_, ty) = self.as_text(arguments[0].clone())?;
        let (counts, wide) = ([Type::Text(ty), Type::BigInt, Type::BigInt], widened(ty));
        let mut call = |result, operation: fn(&[Value], TextType) -> Result<Value>| {
            self.call(arguments, &counts, result, move |values| {
                operation(values, ty)
            })
        };
        match name {
            "LEN" => call(
                if ty.size == Size::Max {
                    Type::BigInt
                } else {
                    Type::Int
                },
                |values, _| {
                    Ok(text::units(values[0].str().trim_end_matches(' '))
                        .count()
                        .into_value())
                },
            ),
            "UNICODE" => call(Type::Int, |values, _| {
                Ok(text::units(values[0].str())
                    .next()
                    .map(i32::from)
                    .into_value())
            }),
            "UPPER" => call(varying(ty), |values, ty| {
                Ok(Value::Text(
                    values[0]
                        .str()
                        .chars()
                        .map(|c| ty.collation.upper(c))
                        .collect(),
                ))
            }),
            "LOWER" => call(varying(ty), |values, ty| {
                Ok(Value::Text(
                    values[0]
                        .str()
                        .chars()
                        .map(|c| ty.collation.lower(c))
                        .collect(),
                ))
            }),
            "LTRIM" => call(varying(ty), |values, _| {
                Ok(values[0].str().trim_start_matches(' ').into_value())
            }),
            "RTRIM" => call(varying(ty), |values, _| {
                Ok(values[0].str().trim_end_matches(' ').into_value())
            }),
            "QUOTENAME" => call(Type::nvarchar(258, ty.collation), |values, _| {
                Ok(format!("[{}]", values[0].str().replace(']', "]]")).into())
            }),
            "LEFT" => call(varying(ty), |values, _| {
                piece(values[0].str(), 1, values[1].int())
            }),
            "RIGHT" => call(varying(ty), |values, _| {
                let (text, length) = (values[0].str(), values[1].int());
                piece(text, text::units(text).count() as i64 - length + 1, length)
            }),
            "SUBSTRING" => call(varying(ty), |values, _| {
                piece(values[0].str(), values[1].int(), values[2].int())
            }),
            "REPLICATE" => call(Type::Text(wide), |values, ty| {
                Ok(usize::try_from(values[1].int())
                    .ok()
                    .map(|count| widened(ty).clip(values[0].str().repeat(count)))
                    .into_value())
            }),
            _ => self.call(
                arguments,
                &[Type::Text(wide); 3],
                Type::Text(wide),
                move |values| Ok(wide.clip(replace(values, ty)).into()),
            ),
        }
    }
}

fn replace(values: &[Value], ty: TextType) -> String {
    let (mut rest, sought, mut result) = (values[0].str(), values[1].str(), String::new());
    while let Some(first) = rest.chars().next() {
        let is_match = rest
            .get(..sought.len())
            .is_some_and(|start| !start.is_empty() && ty.collation.same_name(start, sought));
        let (passed, after) = rest.split_at(if is_match {
            sought.len()
        } else {
            first.len_utf8()
        });
        result += if is_match { values[2].str() } else { passed };
        rest = after;
    }
    result
}
