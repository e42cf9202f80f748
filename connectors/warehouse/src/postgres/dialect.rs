//! PostgreSQL's types and spellings.

use rowtide_core::warehouse::Field;
use rowtide_core::{ColumnType, Error, Result};

use crate::fit::{Holds, step};
use crate::server::{Column, Dialect, Words};

/// The server cuts a longer name short without an error.
const NAME_BYTES_MAX: usize = 63;
const TIME_DIGITS_MAX: u8 = 6;

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn words(&self) -> &'static Words {
        &Words {
            yes: "true",
            no: "false",
            now: "statement_timestamp()",
            instant: "timestamptz",
            parameter: "$",
            lock: ("", " FOR UPDATE"),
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
                 without a NUL. Choose another name, or add the column to exclude_columns"
            ))),
        }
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
            // Never char(n), which would pad a value that has a surrogate pair once more.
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
            // No type keeps a seventh digit, or an offset.
            _ => "text".into(),
        }
    }

    /// The plain comparison is the one that can use an index.
    fn same_key(&self, column: &Column, stored: &str, staged: &str) -> String {
        let exact = [stored, staged].map(|value| self.comparable(column, value));
        let mut conditions = vec![format!("{stored} = {staged}"), exact.join(" = ")];
        conditions.dedup();
        conditions.join(" AND ")
    }

    fn comparable(&self, column: &Column, value: &str) -> String {
        match column.holds {
            // json and xml have no equality, and a collation may ignore letter case.
            Holds::Parsed | Holds::Characters(_) => format!("{value}::text COLLATE \"C\""),
            _ => value.to_owned(),
        }
    }

    fn differ(&self, stored: &str, staged: &str) -> String {
        format!("ROW({stored}) IS DISTINCT FROM ROW({staged})")
    }
}

/// From `pg_type.typname` and `pg_attribute.atttypmod`.
pub fn holds(name: &str, modifier: i64) -> Holds {
    // Lengths and precisions are stored with the four bytes of a value's header added.
    let size = u32::try_from(modifier - 4).ok();
    let step = step(u32::try_from(modifier).unwrap_or(TIME_DIGITS_MAX.into()));
    match name {
        "bool" => Holds::Bool,
        "int2" => Holds::integer(i16::MIN, i16::MAX),
        "int4" => Holds::integer(i32::MIN, i32::MAX),
        "int8" => Holds::integer(i64::MIN, i64::MAX),
        "float4" => Holds::Float,
        "float8" => Holds::Double,
        "numeric" => match size.map(|size| (size >> 16, size & 0xffff)) {
            None => Holds::AnyDecimal,
            Some((precision, scale)) if scale <= precision => Holds::Decimal { precision, scale },
            // A negative scale rounds whole numbers.
            Some(_) => Holds::Parsed,
        },
        "text" | "varchar" | "bpchar" => Holds::Characters(size),
        "uuid" => Holds::Uuid,
        "bytea" => Holds::AnyBytes,
        "date" => Holds::Date,
        "time" => Holds::Time(step),
        "timestamp" => Holds::Timestamp(step),
        "timestamptz" => Holds::TimestampOffset(step),
        _ => Holds::Parsed,
    }
}
