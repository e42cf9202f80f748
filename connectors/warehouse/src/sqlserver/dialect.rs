//! SQL Server's types and spellings.

use rowtide_core::warehouse::Field;
use rowtide_core::{ColumnType, Error, Result, TICKS_PER_SECOND, quote};

use crate::fit::{Holds, step};
use crate::server::{Column, Dialect, Words};

pub const BINARY_COLLATION: &str = "Latin1_General_BIN2";
const NVARCHAR_UNITS_MAX: u32 = 4000;
const NAME_UNITS_MAX: usize = 128;
/// The most that an index key holds.
const KEY_UNITS_MAX: u32 = 450;

pub struct SqlServerDialect;

impl Dialect for SqlServerDialect {
    fn words(&self) -> &'static Words {
        &Words {
            yes: "1",
            no: "0",
            now: "SYSUTCDATETIME()",
            instant: "datetime2(7)",
            parameter: "@P",
            lock: (" WITH (UPDLOCK, HOLDLOCK)", ""),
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
            // Always Unicode, since the events do not say which code page a varchar had.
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

    /// The plain comparison is the one that can seek.
    fn same_key(&self, column: &Column, stored: &str, staged: &str) -> String {
        let exact = exact(column, stored).into_iter().zip(exact(column, staged));
        let mut conditions = vec![format!("{stored} = {staged}")];
        conditions.extend(exact.map(|(stored, staged)| format!("{stored} = {staged}")));
        conditions.dedup();
        conditions.join(" AND ")
    }

    fn comparable(&self, column: &Column, value: &str) -> String {
        exact(column, value).join(", ")
    }

    fn differ(&self, stored: &str, staged: &str) -> String {
        format!("EXISTS (SELECT {stored} EXCEPT SELECT {staged})")
    }
}

fn length(size: Option<u32>) -> String {
    size.map_or("max".into(), |size| size.to_string())
}

/// Equality ignores trailing spaces and zero bytes, an offset, and whatever the collation does.
fn exact(column: &Column, value: &str) -> Vec<String> {
    let text = format!("CAST({value} AS nvarchar(max))");
    match column.holds {
        Holds::Units(_) | Holds::Parsed | Holds::TimestampOffset(_) => vec![
            format!("{text} COLLATE {BINARY_COLLATION}"),
            format!("DATALENGTH({text})"),
        ],
        Holds::Bytes(_) => vec![
            format!("CAST({value} AS varbinary(max))"),
            format!("DATALENGTH({value})"),
        ],
        Holds::Spatial => vec![format!("{value}.AsBinaryZM()"), format!("{value}.STSrid")],
        _ => vec![value.to_owned()],
    }
}

/// A column's type and what it holds, from `sys.columns`.
pub fn resolve(base: &str, bytes: i64, precision: u32, scale: u32) -> (String, Holds) {
    let bytes = u32::try_from(bytes).ok();
    let units = bytes.map(|bytes| bytes / 2);
    let sized = |size| format!("{base}({})", length(size));
    let holds = match base {
        "char" | "varchar" => return (sized(bytes), Holds::Units(bytes)),
        "nchar" | "nvarchar" => return (sized(units), Holds::Units(units)),
        "binary" | "varbinary" => return (sized(bytes), Holds::Bytes(bytes)),
        // Values are converted to the types that replaced these.
        "text" => return ("varchar(max)".into(), Holds::Units(None)),
        "ntext" => return ("nvarchar(max)".into(), Holds::Units(None)),
        "image" => return ("varbinary(max)".into(), Holds::Bytes(None)),
        "decimal" | "numeric" => {
            let declared = format!("{base}({precision},{scale})");
            return (declared, Holds::Decimal { precision, scale });
        }
        "time" => return (sized(Some(scale)), Holds::Time(step(scale))),
        "datetime2" => return (sized(Some(scale)), Holds::Timestamp(step(scale))),
        "datetimeoffset" => return (sized(Some(scale)), Holds::TimestampOffset(step(scale))),
        "bit" => Holds::Bool,
        "tinyint" => Holds::integer(u8::MIN, u8::MAX),
        "smallint" => Holds::integer(i16::MIN, i16::MAX),
        "int" => Holds::integer(i32::MIN, i32::MAX),
        "bigint" => Holds::integer(i64::MIN, i64::MAX),
        "real" => Holds::Float,
        "float" => Holds::Double,
        "money" | "smallmoney" => Holds::Decimal { precision, scale },
        "uniqueidentifier" => Holds::Uuid,
        "geometry" | "geography" => Holds::Spatial,
        "date" => Holds::Date,
        "datetime" => Holds::CoarseTimestamp,
        "smalldatetime" => Holds::Timestamp(60 * TICKS_PER_SECOND),
        "xml" | "json" | "hierarchyid" => Holds::Parsed,
        _ => return (quote(base), Holds::Parsed),
    };
    (base.into(), holds)
}
