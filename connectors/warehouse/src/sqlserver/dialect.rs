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
const BYTES_STYLE: u8 = 1;
const ISO_STYLE: u8 = 126;

pub struct SqlServerDialect;

impl Dialect for SqlServerDialect {
    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            now: "SYSUTCDATETIME()",
            utc_now: "SYSUTCDATETIME()",
            now_type: "datetime2(7)",
            parameter: "@P",
            lock_hint: " WITH (UPDLOCK, HOLDLOCK)",
            lock_clause: "",
            overriding: "",
            count: "COUNT_BIG(*)",
            length: "LEN",
            time_digits_max: 7,
            instant_type: None,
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

    fn literal(&self, text: &str) -> String {
        format!("N'{}'", text.replace('\'', "''"))
    }

    fn is_reserved(&self, _: &str) -> bool {
        false
    }

    /// Most databases ignore the letter case of names.
    fn names_clash(&self, a: &str, b: &str) -> bool {
        a.to_lowercase() == b.to_lowercase()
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

    /// The statement would reset a collation or a nullability that it did not repeat.
    fn retype(&self, column: &Column, declared: &str) -> String {
        let declared = declared.split(" COLLATE ").next().unwrap_or_default();
        let collation = column
            .collation
            .as_ref()
            .map(|name| format!(" COLLATE {name}"));
        let (name, collation) = (quote(&column.name), collation.unwrap_or_default());
        let nullability = if column.is_nullable {
            "NULL"
        } else {
            "NOT NULL"
        };
        format!("ALTER COLUMN {name} {declared}{collation} {nullability}")
    }

    fn create_index(&self, table: &str, columns: &str) -> String {
        format!("CREATE CLUSTERED INDEX rowtide_versions ON {table} ({columns})")
    }

    fn to_text(&self, column: &Column, value: &str) -> String {
        match (column.capacity, text_style(column)) {
            (Capacity::Spatial, _) => format!("CONVERT(nvarchar(max), {value}.AsBinaryZM(), 1)"),
            (Capacity::Bytes(_), _) => {
                format!("CONVERT(nvarchar(max), CAST({value} AS varbinary(max)), 1)")
            }
            (_, Some(style)) => format!("CONVERT(nvarchar(max), {value}, {style})"),
            (_, None) => format!("CAST({value} AS nvarchar(max))"),
        }
    }

    fn parse_text(&self, column: &Column, text: &str) -> String {
        let declared = &column.declared;
        match (&column.collation, text_style(column)) {
            (Some(collation), _) => format!("CAST({text} COLLATE {collation} AS {declared})"),
            (_, Some(style @ (BYTES_STYLE | ISO_STYLE))) => {
                format!("CONVERT({declared}, {text}, {style})")
            }
            _ => format!("CAST({text} AS {declared})"),
        }
    }

    fn micros(&self, value: &str) -> String {
        format!(
            "DATEDIFF_BIG(microsecond, CAST('1970-01-01' AS datetime2(7)), \
             CAST({value} AS datetime2(7)))"
        )
    }

    fn update(&self, table: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE t SET {assignments} FROM {table} AS t WHERE {condition}")
    }

    fn delete(&self, table: &str, condition: &str) -> String {
        format!("DELETE t FROM {table} AS t WHERE {condition}")
    }
}

/// The style with which `CONVERT` writes every digit of a value, where its default does not.
fn text_style(column: &Column) -> Option<u8> {
    use Capacity as C;
    match column.capacity {
        C::Bytes(_) => Some(BYTES_STYLE),
        C::Date | C::Time(_) | C::Timestamp(_) | C::Datetime | C::TimestampOffset(_) => {
            Some(ISO_STYLE)
        }
        C::Float | C::Double => Some(3),
        C::Decimal { .. } if column.declared.ends_with("money") => Some(2),
        _ => None,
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
