//! What clients send as parameters and in bulk loads: TYPE_INFO, and the values that it describes.
//!
//! Invariant: the value that comes out is in the stored form of the type that comes with it.

use super::reader::{Reader, malformed};
use super::{FIXED_TYPES, code, fixed_code};
use crate::error::Result;
use crate::types::temporal::{self, DATETIME_DAY, DAY, Moment};
use crate::types::{Collation, Size, TextType, Type, Value, guid, number, text, time_width};

/// What a TYPE_INFO says: a type, and whether its values come without a length.
#[derive(Clone, Copy)]
pub struct Described {
    pub ty: Type,
    is_fixed: bool,
}

impl Described {
    pub fn read(input: &mut Reader, default: Collation) -> Result<Self> {
        let code = input.u8()?;
        Ok(
            match FIXED_TYPES.iter().find(|(ty, _)| fixed_code(*ty) == code) {
                Some(&(ty, _)) => Self { ty, is_fixed: true },
                None if code == code::NULL => Self {
                    ty: Type::Null,
                    is_fixed: true,
                },
                None => Self {
                    ty: type_info(input, code, default)?,
                    is_fixed: false,
                },
            },
        )
    }

    pub fn value(self, input: &mut Reader) -> Result<Value> {
        let ty = self.ty;
        let bytes = match ty.size() {
            None if ty == Type::Null => None,
            None if self.is_fixed => Some(input.bytes(ty.facts().max_length as usize)?.into()),
            None if ty == Type::Xml => chunked(input)?,
            None => counted(input, 1, 0)?,
            Some(Size::Max) => chunked(input)?,
            Some(Size::Legacy) => counted(input, 4, u32::MAX.into())?,
            Some(_) => counted(input, 2, u16::MAX.into())?,
        };
        bytes.map_or(Ok(Value::Null), |bytes| decode(&bytes, ty))
    }
}

fn type_info(input: &mut Reader, code: u8, default: Collation) -> Result<Type> {
    let size = |input: &mut Reader, unit: u16| -> Result<Size> {
        Ok(match code {
            code::TEXT | code::NTEXT | code::IMAGE => input.number(4).map(|_| Size::Legacy)?,
            code::CHAR | code::NCHAR | code::BINARY => Size::Fixed(input.u16()? / unit),
            _ => match input.u16()? {
                u16::MAX => Size::Max,
                bytes => Size::Var(bytes / unit),
            },
        })
    };
    let scale = |input: &mut Reader| {
        Some(input.u8()?)
            .filter(|&scale| scale <= 7)
            .ok_or_else(malformed)
    };
    Ok(match code {
        code::GUID => input.u8().map(|_| Type::Guid)?,
        code::DATE => Type::Date,
        code::TIME => Type::Time(scale(input)?),
        code::DATETIME2 => Type::DateTime2(scale(input)?),
        code::DATETIMEOFFSET => Type::DateTimeOffset(scale(input)?),
        code::DECIMAL | code::NUMERIC => {
            let (_width, precision, scale) = (input.u8()?, input.u8()?, input.u8()?);
            if precision > 38 || scale > precision {
                return Err(malformed());
            }
            Type::Decimal {
                precision,
                scale,
                numeric: code == code::NUMERIC,
            }
        }
        code::BINARY | code::VARBINARY | code::IMAGE => Type::Binary(size(input, 1)?),
        code::CHAR | code::VARCHAR | code::TEXT | code::NCHAR | code::NVARCHAR | code::NTEXT => {
            let unicode = matches!(code, code::NCHAR | code::NVARCHAR | code::NTEXT);
            let size = size(input, 1 + u16::from(unicode))?;
            let collation = Collation::from_wire(input.bytes(5)?).unwrap_or(default);
            Type::Text(TextType {
                unicode,
                size,
                collation,
            })
        }
        code::XML if input.u8()? == 0 => Type::Xml,
        _ => {
            let width = i64::from(input.u8()?);
            match FIXED_TYPES
                .iter()
                .find(|(ty, nullable)| *nullable == code && ty.facts().max_length == width)
            {
                Some(&(ty, _)) => ty,
                None => unsupported!("parameters of TDS type {code:#04x}"),
            }
        }
    })
}

fn counted(input: &mut Reader, width: usize, null: u64) -> Result<Option<Vec<u8>>> {
    match input.number(width)? {
        length if length == null => Ok(None),
        length => Ok(Some(input.bytes(length as usize)?.into())),
    }
}

fn chunked(input: &mut Reader) -> Result<Option<Vec<u8>>> {
    if input.number(8)? == u64::MAX {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = counted(input, 4, 0)? {
        bytes.extend(chunk);
    }
    Ok(Some(bytes))
}

fn decode(bytes: &[u8], ty: Type) -> Result<Value> {
    let input = &mut Reader(bytes);
    let time = |input: &mut Reader, scale| {
        Ok::<_, crate::error::SqlError>(
            input.number(time_width(scale))? as i64 * temporal::tick_unit(scale),
        )
    };
    Ok(match ty {
        Type::Bit => (input.u8()? != 0).into(),
        Type::TinyInt => input.u8()?.into(),
        Type::SmallInt => (input.u16()? as i16).into(),
        Type::Int | Type::SmallMoney => (input.number(4)? as i32).into(),
        Type::BigInt => (input.number(8)? as i64).into(),
        Type::Money => (input.number(8)?.rotate_left(32) as i64).into(),
        Type::Real => number::store_float(f32::from_bits(input.number(4)? as u32).into(), ty)?,
        Type::Float => number::store_float(f64::from_bits(input.number(8)?), ty)?,
        Type::Decimal { .. } => {
            let sign = if input.u8()? == 0 { -1 } else { 1 };
            number::decimal_value(
                input
                    .0
                    .iter()
                    .rev()
                    .fold(0, |units, &byte| units << 8 | i128::from(byte))
                    * sign,
            )
        }
        Type::SmallDateTime => (i64::from(input.u16()?) * 1440 + i64::from(input.u16()?)).into(),
        Type::DateTime => {
            (i64::from(input.number(4)? as i32) * DATETIME_DAY + input.number(4)? as i64).into()
        }
        Type::Date => (input.number(3)? as i64).into(),
        Type::Time(scale) => time(input, scale)?.into(),
        Type::DateTime2(scale) | Type::DateTimeOffset(scale) => {
            let utc =
                time(input, scale)?.saturating_add((input.number(3)? as i64).saturating_mul(DAY));
            let offset = if input.0.is_empty() {
                0
            } else {
                input.u16()? as i16
            };
            Moment::from_utc(utc, offset).store(ty)?
        }
        Type::Guid => guid::from_wire(bytes),
        Type::Text(text) => text.decode(bytes).into(),
        Type::Xml => Value::Text(
            text::from_utf16le(bytes)
                .trim_start_matches('\u{FEFF}')
                .into(),
        ),
        _ => Value::Blob(bytes.into()),
    })
}
