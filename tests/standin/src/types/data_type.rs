//! The data types, with their names, sizes and precedence.

use super::{Collation, Size, TextType, Value, text};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// A bare NULL, which takes any other operand's type.
    Null,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    SmallMoney,
    Money,
    Decimal {
        precision: u8,
        scale: u8,
        numeric: bool,
    },
    Date,
    Time(u8),
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    DateTimeOffset(u8),
    Guid,
    Text(TextType),
    Binary(Size),
    RowVersion,
    Xml,
    Json,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

/// What `sys.columns` and `sys.types` say about a type.
pub struct TypeFacts {
    pub name: &'static str,
    pub system_id: i64,
    pub user_id: i64,
    pub max_length: i64,
    pub precision: i64,
    pub scale: i64,
}

/// The argument that stands for `max` in [`Type::named`].
pub const MAX: i64 = -1;

pub const INSTANT_COLLATION: &str = "instant";

/// Bytes that a time of day takes at this scale.
pub fn time_width(scale: u8) -> usize {
    match scale {
        ..=2 => 3,
        3..=4 => 4,
        _ => 5,
    }
}

/// Bytes of a decimal in storage and on the wire, its sign included.
pub fn decimal_width(precision: u8) -> usize {
    match precision {
        ..=9 => 5,
        10..=19 => 9,
        20..=28 => 13,
        _ => 17,
    }
}

impl Type {
    pub const LSN: Type = Type::Binary(Size::Fixed(10));

    pub fn nvarchar(length: u16, collation: Collation) -> Type {
        Type::Text(TextType {
            unicode: true,
            size: Size::Var(length),
            collation,
        })
    }

    pub fn nvarchar_max(collation: Collation) -> Type {
        Type::Text(TextType {
            unicode: true,
            size: Size::Max,
            collation,
        })
    }

    pub fn numeric(precision: u8, scale: u8) -> Type {
        Type::Decimal {
            precision,
            scale,
            numeric: true,
        }
    }

    /// Resolves a declaration such as `decimal(9, 2)`. A missing length is `default_length`.
    pub fn declared(declaration: &str, default_length: u16, collation: Collation) -> Result<Type> {
        let declaration = declaration
            .to_ascii_lowercase()
            .replace(['[', ']', '"'], "");
        let (name, arguments) = declaration.split_once('(').unwrap_or((&declaration, ""));
        let arguments = arguments
            .split([',', ')'])
            .map(str::trim)
            .filter(|argument| !argument.is_empty())
            .map(|argument| match argument {
                "max" => Ok(MAX),
                _ => argument
                    .parse()
                    .map_err(|_| error!(102, "Incorrect syntax near '{argument}'.")),
            })
            .collect::<Result<Vec<_>>>()?;
        let name = name.trim();
        Type::named(
            name.strip_prefix("sys.").unwrap_or(name),
            &arguments,
            default_length,
            collation,
        )
    }

    fn named(
        name: &str,
        arguments: &[i64],
        default_length: u16,
        collation: Collation,
    ) -> Result<Type> {
        let size = |fixed: bool, most: i64| match arguments
            .first()
            .copied()
            .unwrap_or(default_length.into())
        {
            MAX if !fixed => Ok(Size::Max),
            n if n < 1 || n > most => Err(error!(
                131,
                "The size ({n}) given to the type '{name}' exceeds the maximum allowed ({most})."
            )),
            n if fixed => Ok(Size::Fixed(n as u16)),
            n => Ok(Size::Var(n as u16)),
        };
        let text = |unicode, size| {
            Type::Text(TextType {
                unicode,
                size,
                collation,
            })
        };
        let scale = || match arguments.first().copied().unwrap_or(7) {
            n @ 0..=7 => Ok(n as u8),
            n => Err(error!(1002, "Specified scale {n} is invalid.")),
        };
        Ok(match name {
            "char" | "character" => text(false, size(true, 8000)?),
            "varchar" => text(false, size(false, 8000)?),
            "nchar" => text(true, size(true, 4000)?),
            "nvarchar" => text(true, size(false, 4000)?),
            "binary" => Type::Binary(size(true, 8000)?),
            "varbinary" => Type::Binary(size(false, 8000)?),
            "time" => Type::Time(scale()?),
            "datetime2" => Type::DateTime2(scale()?),
            "datetimeoffset" => Type::DateTimeOffset(scale()?),
            "float" if arguments.first().is_some_and(|&bits| bits <= 24) => Type::Real,
            "float" | "double precision" => Type::Float,
            "decimal" | "dec" | "numeric" => {
                let precision = arguments.first().copied().unwrap_or(18);
                let scale = arguments.get(1).copied().unwrap_or(0);
                if !(1..=38).contains(&precision) || !(0..=precision).contains(&scale) {
                    bail!(
                        2750,
                        "Specified precision {precision} or scale {scale} is invalid."
                    );
                }
                Type::Decimal {
                    precision: precision as u8,
                    scale: scale as u8,
                    numeric: name == "numeric",
                }
            }
            _ if !arguments.is_empty() => {
                bail!(2716, "Cannot specify a column width on data type {name}.")
            }
            "bit" => Type::Bit,
            "tinyint" => Type::TinyInt,
            "smallint" => Type::SmallInt,
            "int" | "integer" => Type::Int,
            "bigint" => Type::BigInt,
            "real" => Type::Real,
            "smallmoney" => Type::SmallMoney,
            "money" => Type::Money,
            "date" => Type::Date,
            "smalldatetime" => Type::SmallDateTime,
            "datetime" => Type::DateTime,
            "uniqueidentifier" => Type::Guid,
            "sysname" => text(true, Size::Var(128)),
            "text" => text(false, Size::Legacy),
            "ntext" => text(true, Size::Legacy),
            "image" => Type::Binary(Size::Legacy),
            "rowversion" | "timestamp" => Type::RowVersion,
            "xml" => Type::Xml,
            "json" => Type::Json,
            "sql_variant" => Type::Variant,
            "hierarchyid" => Type::HierarchyId,
            "geometry" => Type::Geometry,
            "geography" => Type::Geography,
            _ => bail!(2715, "Cannot find data type {name}."),
        })
    }

    pub fn facts(self) -> TypeFacts {
        let length = |size, unit| match size {
            Size::Fixed(n) | Size::Var(n) => i64::from(n) * unit,
            Size::Max => -1,
            Size::Legacy => 16,
        };
        let timed = |name, id, bytes: i64, digits: i64, scale: u8| {
            let fraction = if scale == 0 { 0 } else { i64::from(scale) + 1 };
            (
                name,
                id,
                bytes + time_width(scale) as i64,
                digits + fraction,
                scale.into(),
            )
        };
        let (name, user_id, max_length, precision, scale) = match self {
            Type::Bit => ("bit", 104, 1, 1, 0),
            Type::TinyInt => ("tinyint", 48, 1, 3, 0),
            Type::SmallInt => ("smallint", 52, 2, 5, 0),
            Type::Int | Type::Null => ("int", 56, 4, 10, 0),
            Type::BigInt => ("bigint", 127, 8, 19, 0),
            Type::Real => ("real", 59, 4, 24, 0),
            Type::Float => ("float", 62, 8, 53, 0),
            Type::SmallMoney => ("smallmoney", 122, 4, 10, 4),
            Type::Money => ("money", 60, 8, 19, 4),
            Type::Decimal {
                precision,
                scale,
                numeric,
            } => {
                let (name, id) = if numeric {
                    ("numeric", 108)
                } else {
                    ("decimal", 106)
                };
                (
                    name,
                    id,
                    decimal_width(precision) as i64,
                    precision.into(),
                    scale.into(),
                )
            }
            Type::Date => ("date", 40, 3, 10, 0),
            Type::Time(scale) => timed("time", 41, 0, 8, scale),
            Type::DateTime2(scale) => timed("datetime2", 42, 3, 19, scale),
            Type::DateTimeOffset(scale) => timed("datetimeoffset", 43, 5, 26, scale),
            Type::SmallDateTime => ("smalldatetime", 58, 4, 16, 0),
            Type::DateTime => ("datetime", 61, 8, 23, 3),
            Type::Guid => ("uniqueidentifier", 36, 16, 0, 0),
            Type::Text(TextType { unicode, size, .. }) => {
                let (name, id) = match (unicode, size) {
                    (false, Size::Fixed(_)) => ("char", 175),
                    (false, Size::Legacy) => ("text", 35),
                    (false, _) => ("varchar", 167),
                    (true, Size::Fixed(_)) => ("nchar", 239),
                    (true, Size::Legacy) => ("ntext", 99),
                    (true, _) => ("nvarchar", 231),
                };
                (name, id, length(size, 1 + i64::from(unicode)), 0, 0)
            }
            Type::Binary(size @ Size::Fixed(_)) => ("binary", 173, length(size, 1), 0, 0),
            Type::Binary(Size::Legacy) => ("image", 34, 16, 0, 0),
            Type::Binary(size) => ("varbinary", 165, length(size, 1), 0, 0),
            Type::RowVersion => ("timestamp", 189, 8, 0, 0),
            Type::Xml => ("xml", 241, -1, 0, 0),
            Type::Json => ("json", 244, -1, 0, 0),
            Type::Variant => ("sql_variant", 98, 8016, 0, 0),
            Type::HierarchyId => ("hierarchyid", 128, 892, 0, 0),
            Type::Geometry => ("geometry", 129, -1, 0, 0),
            Type::Geography => ("geography", 130, -1, 0, 0),
        };
        let system_id = if self.is_clr() { 240 } else { user_id };
        TypeFacts {
            name,
            system_id,
            user_id,
            max_length,
            precision,
            scale,
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// Of two operands, the one with the lower precedence is converted.
    pub fn precedence(self) -> u8 {
        match self {
            Type::Null => 0,
            Type::Binary(_) => 1,
            Type::Text(text) => 2 + u8::from(text.unicode),
            Type::Guid => 4,
            Type::RowVersion => 5,
            Type::Bit => 6,
            Type::TinyInt => 7,
            Type::SmallInt => 8,
            Type::Int => 9,
            Type::BigInt => 10,
            Type::SmallMoney => 11,
            Type::Money => 12,
            Type::Decimal { .. } => 13,
            Type::Real => 14,
            Type::Float => 15,
            Type::Time(_) => 16,
            Type::Date => 17,
            Type::SmallDateTime => 18,
            Type::DateTime => 19,
            Type::DateTime2(_) => 20,
            Type::DateTimeOffset(_) => 21,
            Type::Xml | Type::Json => 22,
            Type::Variant => 23,
            Type::HierarchyId | Type::Geometry | Type::Geography => 24,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(
            self,
            Type::Bit | Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt
        )
    }

    pub fn is_money(self) -> bool {
        matches!(self, Type::SmallMoney | Type::Money)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::Real | Type::Float)
    }

    pub fn is_number(self) -> bool {
        self.exact_digits().is_some() || self.is_float()
    }

    pub fn is_temporal(self) -> bool {
        (Type::Time(0).precedence()..=Type::DateTimeOffset(0).precedence())
            .contains(&self.precedence())
    }

    pub fn is_clr(self) -> bool {
        matches!(self, Type::HierarchyId | Type::Geometry | Type::Geography)
    }

    /// Precision and scale, for the exact number types.
    pub fn exact_digits(self) -> Option<(u8, u8)> {
        match self {
            Type::Bit => Some((1, 0)),
            Type::TinyInt => Some((3, 0)),
            Type::SmallInt => Some((5, 0)),
            Type::Int => Some((10, 0)),
            Type::BigInt => Some((19, 0)),
            Type::SmallMoney => Some((10, 4)),
            Type::Money => Some((19, 4)),
            Type::Decimal {
                precision, scale, ..
            } => Some((precision, scale)),
            _ => None,
        }
    }

    pub fn size(self) -> Option<Size> {
        match self {
            Type::Text(TextType { size, .. }) | Type::Binary(size) => Some(size),
            _ => None,
        }
    }

    pub fn collation(self) -> Option<Collation> {
        match self {
            Type::Text(text) => Some(text.collation),
            _ => None,
        }
    }

    /// The same type under another collation, if it has one.
    pub fn collated(self, collation: Collation) -> Type {
        match self {
            Type::Text(text) => Type::Text(TextType { collation, ..text }),
            other => other,
        }
    }

    /// What DATALENGTH gives.
    pub fn byte_length(self, value: &Value) -> usize {
        match (self, value) {
            (Type::Text(text), Value::Text(value)) => {
                text.length(value) * (1 + usize::from(text.unicode))
            }
            (Type::Xml, Value::Text(value)) => text::units(value).count() * 2,
            (Type::Json, Value::Text(value)) => value.len(),
            (_, Value::Blob(bytes)) if !self.is_number() => bytes.len(),
            _ => self.facts().max_length as usize,
        }
    }

    pub fn is_comparable(self) -> bool {
        !matches!(
            self,
            Type::Xml | Type::Json | Type::Geometry | Type::Geography
        ) && self.size() != Some(Size::Legacy)
    }

    /// The clause that makes SQLite compare this type's values rightly; often empty.
    pub fn sqlite_collation(self) -> String {
        match self {
            Type::Text(text) => format!(" COLLATE {}", text.collation.sqlite_name(text.unicode)),
            Type::DateTimeOffset(_) => format!(" COLLATE {}", INSTANT_COLLATION),
            _ => String::new(),
        }
    }
}
