//! PostgreSQL's types and spellings.

use rowtide_core::warehouse::Field;
use rowtide_core::{ColumnType, Error, Result};

use crate::capacity::{Capacity, resolution};
use crate::column::Column;
use crate::server::{Dialect, Syntax};

/// The server cuts a longer name short without an error.
const NAME_BYTES_MAX: usize = 63;
const TIME_DIGITS_MAX: u8 = 6;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            now: "statement_timestamp()",
            utc_now: "(statement_timestamp() AT TIME ZONE 'UTC')",
            now_type: "timestamptz",
            parameter: "$",
            lock_hint: "",
            lock_clause: " FOR UPDATE",
            overriding: " OVERRIDING SYSTEM VALUE",
            count: "count(*)",
            length: "length",
            time_digits_max: TIME_DIGITS_MAX,
            instant_type: Some("timestamptz"),
        }
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn check_name(&self, name: &str) -> Result<()> {
        match name.len() <= NAME_BYTES_MAX && !name.contains('\0') {
            true => Ok(()),
            false => Err(Error::permanent(format!(
                "PostgreSQL cannot hold the name {name:?}: the limit is {NAME_BYTES_MAX} bytes, \
                 without a NUL. Choose another name"
            ))),
        }
    }

    /// This form reads the same whatever `standard_conforming_strings` is.
    fn literal(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
    }

    fn is_reserved(&self, name: &str) -> bool {
        SYSTEM_COLUMNS.contains(&name)
    }

    fn names_clash(&self, a: &str, b: &str) -> bool {
        a == b
    }

    fn declare(&self, field: &Field, _: bool) -> String {
        match field.kind {
            ColumnType::Bool => "boolean".into(),
            ColumnType::Int if matches!(field.base(), "tinyint" | "smallint") => "smallint".into(),
            ColumnType::Int => "integer".into(),
            ColumnType::Long => "bigint".into(),
            ColumnType::Float => "real".into(),
            ColumnType::Double => "double precision".into(),
            ColumnType::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
            // char(n) is never used. PostgreSQL counts a surrogate pair as one character and SQL
            // Server as two, so PostgreSQL would add padding to such a value.
            ColumnType::Text => match field.size().filter(|_| field.base().ends_with("char")) {
                Some(length) => format!("character varying({length})"),
                None => "text".into(),
            },
            ColumnType::Uuid => "uuid".into(),
            ColumnType::Bytes | ColumnType::Spatial => "bytea".into(),
            ColumnType::Date => "date".into(),
            ColumnType::Time {
                scale: scale @ ..=TIME_DIGITS_MAX,
            } => format!("time({scale})"),
            ColumnType::Timestamp {
                scale: scale @ ..=TIME_DIGITS_MAX,
            } => format!("timestamp({scale})"),
            // No PostgreSQL type keeps a seventh decimal of a second, or a UTC offset.
            _ => "text".into(),
        }
    }

    fn exact(&self, column: &Column, value: &str) -> Vec<String> {
        vec![match column.capacity {
            // json and xml have no equality, and a collation may ignore letter case.
            Capacity::FromText | Capacity::Characters(_) => format!("{value}::text COLLATE \"C\""),
            _ => value.to_owned(),
        }]
    }

    fn differ(&self, stored: &str, staged: &str) -> String {
        format!("ROW({stored}) IS DISTINCT FROM ROW({staged})")
    }

    fn retype(&self, column: &Column, declared: &str) -> String {
        let collation = column
            .collation
            .as_ref()
            .map(|name| format!(" COLLATE {name}"));
        let (name, collation) = (self.quote(&column.name), collation.unwrap_or_default());
        format!("ALTER COLUMN {name} TYPE {declared}{collation}")
    }

    fn create_index(&self, table: &str, columns: &str) -> String {
        format!("CREATE INDEX ON {table} ({columns})")
    }

    fn to_text(&self, _: &Column, value: &str) -> String {
        format!("{value}::text")
    }

    fn parse_text(&self, column: &Column, text: &str) -> String {
        format!("CAST({text} AS {})", column.declared)
    }

    fn micros(&self, value: &str) -> String {
        format!(
            "CASE WHEN isfinite({value}) THEN (extract(epoch FROM {value}) * 1000000)::bigint END"
        )
    }

    fn update(&self, table: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE {table} AS t SET {assignments} WHERE {condition}")
    }

    fn delete(&self, table: &str, condition: &str) -> String {
        format!("DELETE FROM {table} AS t WHERE {condition}")
    }
}

/// A column's capacity, from `pg_type.typname` and `pg_attribute.atttypmod`.
pub fn capacity(name: &str, modifier: i64) -> Capacity {
    // Lengths and precisions are stored with the four bytes of a value's header added.
    let size = u32::try_from(modifier - 4).ok();
    let resolution = resolution(u32::try_from(modifier).unwrap_or(TIME_DIGITS_MAX.into()));
    match name {
        "bool" => Capacity::Bool,
        "int2" => Capacity::integer(i16::MIN, i16::MAX),
        "int4" => Capacity::integer(i32::MIN, i32::MAX),
        "int8" => Capacity::integer(i64::MIN, i64::MAX),
        "float4" => Capacity::Float,
        "float8" => Capacity::Double,
        "numeric" => match size.map(|size| (size >> 16, size & 0xffff)) {
            None => Capacity::AnyDecimal,
            Some((precision, scale)) if scale <= precision => {
                Capacity::Decimal { precision, scale }
            }
            // A negative scale rounds whole numbers.
            Some(_) => Capacity::FromText,
        },
        "text" | "varchar" | "bpchar" => Capacity::Characters(size),
        "uuid" => Capacity::Uuid,
        "bytea" => Capacity::AnyBytes,
        "date" => Capacity::Date,
        "time" => Capacity::Time(resolution),
        "timestamp" => Capacity::Timestamp(resolution),
        "timestamptz" => Capacity::TimestampOffset(resolution),
        _ => Capacity::FromText,
    }
}
