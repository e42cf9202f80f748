//! SQL Server's types and spellings.

use rowtide_core::warehouse::Field;
use rowtide_core::{ColumnType, Error, Result, TICKS_PER_SECOND, quote};

use crate::capacity::{Capacity, resolution};
use crate::column::Column;
use crate::server::{Dialect, Syntax};

pub const BINARY_COLLATION: &str = "Latin1_General_BIN2";
const NVARCHAR_UNITS_MAX: u32 = 4000;
const NAME_UNITS_MAX: usize = 128;
/// An index key holds at most 900 bytes, which is this many UTF-16 code units.
const KEY_UNITS_MAX: u32 = 450;

pub struct SqlServerDialect;

impl Dialect for SqlServerDialect {
    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            yes: "1",
            no: "0",
            now: "SYSUTCDATETIME()",
            now_type: "datetime2(7)",
            parameter: "@P",
            lock_hint: " WITH (UPDLOCK, HOLDLOCK)",
            lock_clause: "",
        }
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn check_name(&self, name: &str) -> Result<()> {
        match name.encode_utf16().count() <= NAME_UNITS_MAX {
            true => Ok(()),
            false => Err(Error::permanent(format!(
                "the name {name:?} has more than {NAME_UNITS_MAX} characters. Choose a shorter one"
            ))),
        }
    }

    fn time_digits_max(&self) -> u8 {
        7
    }

    fn declare(&self, field: &Field, is_key: bool) -> String {
        use ColumnType as T;
        let (base, size) = (field.base(), field.size());
        match (field.kind, base) {
            (T::Int, "tinyint" | "smallint")
            | (T::Decimal { .. }, "money" | "smallmoney")
            | (T::Text, "xml" | "hierarchyid")
            | (T::Spatial, "geography")
            | (T::Timestamp { .. }, "datetime" | "smalldatetime") => base.into(),
            (T::Bool, _) => "bit".into(),
            (T::Int, _) => "int".into(),
            (T::Long, _) => "bigint".into(),
            (T::Float, _) => "real".into(),
            (T::Double, _) => "float".into(),
            (T::Decimal { precision, scale }, _) => format!("decimal({precision},{scale})"),
            (T::Uuid, _) => "uniqueidentifier".into(),
            (T::Bytes, "binary") => format!("binary({})", size.unwrap_or(1)),
            (T::Bytes, _) => format!("varbinary({})", length(size)),
            (T::Spatial, _) => "geometry".into(),
            (T::Date, _) => "date".into(),
            (T::Time { .. }, _) => format!("time({})", size.unwrap_or(7)),
            (T::Timestamp { .. }, _) => format!("datetime2({})", size.unwrap_or(7)),
            (T::TimestampOffset { scale }, _) => format!("datetimeoffset({scale})"),
            // Text is always Unicode, since the events do not say which code page a varchar had.
            (T::Text | T::Unsupported, _) => {
                let size =
                    size.filter(|size| base.ends_with("char") && *size <= NVARCHAR_UNITS_MAX);
                match is_key {
                    true => format!(
                        "nvarchar({}) COLLATE {BINARY_COLLATION}",
                        size.unwrap_or(KEY_UNITS_MAX)
                    ),
                    false => format!("nvarchar({})", length(size)),
                }
            }
        }
    }

    /// Plain equality ignores trailing spaces, trailing zero bytes, a UTC offset, and whatever the
    /// collation ignores.
    fn exact(&self, column: &Column, value: &str) -> Vec<String> {
        let text = format!("CAST({value} AS nvarchar(max))");
        match column.capacity {
            Capacity::Utf16Units(_) | Capacity::FromText | Capacity::TimestampOffset(_) => vec![
                format!("{text} COLLATE {BINARY_COLLATION}"),
                format!("DATALENGTH({text})"),
            ],
            Capacity::Bytes(_) => vec![
                format!("CAST({value} AS varbinary(max))"),
                format!("DATALENGTH({value})"),
            ],
            Capacity::Spatial => vec![format!("{value}.AsBinaryZM()"), format!("{value}.STSrid")],
            _ => vec![value.to_owned()],
        }
    }

    fn differ(&self, stored: &str, staged: &str) -> String {
        format!("EXISTS (SELECT {stored} EXCEPT SELECT {staged})")
    }
}

fn length(size: Option<u32>) -> String {
    size.map_or("max".into(), |size| size.to_string())
}

/// A column's type and capacity, from `sys.columns`.
pub fn resolve(base: &str, bytes: i64, precision: u32, scale: u32) -> (String, Capacity) {
    let bytes = u32::try_from(bytes).ok();
    let units = bytes.map(|bytes| bytes / 2);
    let sized = |size| format!("{base}({})", length(size));
    let capacity = match base {
        "char" | "varchar" => return (sized(bytes), Capacity::Utf16Units(bytes)),
        "nchar" | "nvarchar" => return (sized(units), Capacity::Utf16Units(units)),
        "binary" | "varbinary" => return (sized(bytes), Capacity::Bytes(bytes)),
        // Values are converted to the types that replaced these.
        "text" => return ("varchar(max)".into(), Capacity::Utf16Units(None)),
        "ntext" => return ("nvarchar(max)".into(), Capacity::Utf16Units(None)),
        "image" => return ("varbinary(max)".into(), Capacity::Bytes(None)),
        "decimal" | "numeric" => {
            let declared = format!("{base}({precision},{scale})");
            return (declared, Capacity::Decimal { precision, scale });
        }
        "time" => return (sized(Some(scale)), Capacity::Time(resolution(scale))),
        "datetime2" => return (sized(Some(scale)), Capacity::Timestamp(resolution(scale))),
        "datetimeoffset" => {
            return (
                sized(Some(scale)),
                Capacity::TimestampOffset(resolution(scale)),
            );
        }
        "bit" => Capacity::Bool,
        "tinyint" => Capacity::integer(u8::MIN, u8::MAX),
        "smallint" => Capacity::integer(i16::MIN, i16::MAX),
        "int" => Capacity::integer(i32::MIN, i32::MAX),
        "bigint" => Capacity::integer(i64::MIN, i64::MAX),
        "real" => Capacity::Float,
        "float" => Capacity::Double,
        "money" | "smallmoney" => Capacity::Decimal { precision, scale },
        "uniqueidentifier" => Capacity::Uuid,
        "geometry" | "geography" => Capacity::Spatial,
        "date" => Capacity::Date,
        "datetime" => Capacity::Datetime,
        "smalldatetime" => Capacity::Timestamp(60 * TICKS_PER_SECOND),
        "xml" | "json" | "hierarchyid" => Capacity::FromText,
        _ => return (quote(base), Capacity::FromText),
    };
    (base.into(), capacity)
}
