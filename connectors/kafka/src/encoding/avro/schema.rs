//! The Avro schemas of the envelope and flat formats. They are a public interface.
//!
//! Invariant: the text of a key's schema depends only on the key columns' names and Avro types. Any
//! other text would get a new schema id, and the id is part of every key's bytes.

use std::collections::BTreeMap;

use rowtide_core::{ColumnType, Error, Result, TableSchema};
use serde_json::{Value as Json, json};

use super::names::legal_name;
use crate::format::{Field, TableFormat, flat};
use crate::options::{Format, TimeTypes};

/// The attributes of a field that hold its column's name and SQL Server type.
pub const COLUMN_NAME: &str = "rowtide.column";
pub const COLUMN_TYPE: &str = "rowtide.type";
/// The JSON pointer to the fields of an envelope's row, in Debezium's format too.
pub const ROW_FIELDS: &str = "/fields/0/type/1/fields";

pub fn key(table: &TableFormat) -> Result<String> {
    let (fields, table) = (&table.fields, &table.schema);
    let field =
        |&i: &usize| json!({"name": fields[i].name, "type": avro_type(&fields[i], &mut false)});
    finish(table, record("Key", table.key.iter().map(field).collect()))
}

pub fn value(table: &TableFormat) -> Result<String> {
    let mut spatial_defined = false;
    let mut row = Vec::new();
    for (field, column) in table.fields.iter().zip(&table.schema.columns) {
        let avro_type = avro_type(field, &mut spatial_defined);
        let mut entry = match field.nullable {
            true => optional(&field.name, avro_type),
            false => required(&field.name, avro_type),
        };
        entry[COLUMN_NAME] = json!(column.name);
        entry[COLUMN_TYPE] = json!(column.sql.declared);
        row.push(entry);
    }
    let schema = match table.format {
        Format::Flat => {
            let types = ["int", "string", "long"];
            row.extend(
                flat::FIELDS
                    .iter()
                    .zip(types)
                    .map(|(name, t)| required(name, json!(t))),
            );
            record("Row", row)
        }
        _ => envelope(record("Value", row)),
    };
    finish(&table.schema, schema)
}

/// The fields of the row, in a value schema of any format.
pub fn row_fields(schema: &Json) -> impl Iterator<Item = &Json> {
    let fields = schema
        .pointer(ROW_FIELDS)
        .filter(|_| schema["name"] == "Envelope");
    let fields = fields.unwrap_or(&schema["fields"]).as_array();
    fields.into_iter().flatten()
}

/// Each column's type, from a value schema of the envelope or flat format.
pub fn columns_of(schema: &Json) -> BTreeMap<String, String> {
    let column = |field: &Json| {
        Some((
            field[COLUMN_NAME].as_str()?.to_owned(),
            field[COLUMN_TYPE].as_str()?.to_owned(),
        ))
    };
    row_fields(schema).filter_map(column).collect()
}

/// How many fractional digits a time type has, from its [`COLUMN_TYPE`].
pub fn time_scale(declared: &str) -> u8 {
    match declared.as_bytes() {
        b"smalldatetime" => 0,
        b"datetime" => 3,
        [.., b'(', digit @ b'0'..=b'7', b')'] => digit - b'0',
        _ => 7,
    }
}

fn envelope(row: Json) -> Json {
    let names = || json!({"type": "array", "items": "string"});
    let source = vec![
        required("db", json!("string")),
        required("schema", json!("string")),
        required("table", json!("string")),
        optional("ts_ms", json!("long")),
        optional("commit_lsn", json!("string")),
        optional("change_lsn", json!("string")),
        optional("version", json!("long")),
        required("reprocessing", json!("boolean")),
        required("position", json!("string")),
    ];
    let fields = vec![
        optional("before", row),
        optional("after", json!("Value")),
        required("op", json!("string")),
        required("ts_ms", json!("long")),
        optional("changed", names()),
        optional("unavailable", names()),
        required("source", record("Source", source)),
    ];
    record("Envelope", fields)
}

fn avro_type(field: &Field, spatial_defined: &mut bool) -> Json {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    match field.kind {
        ColumnType::Bool => json!("boolean"),
        ColumnType::Int => json!("int"),
        ColumnType::Long => json!("long"),
        ColumnType::Float => json!("float"),
        ColumnType::Double => json!("double"),
        ColumnType::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        ColumnType::Text | ColumnType::TimestampOffset { .. } => json!("string"),
        ColumnType::Uuid => logical("string", "uuid"),
        ColumnType::Bytes => json!("bytes"),
        // Avro defines a named type once, and refers to it by name from then on.
        ColumnType::Spatial if std::mem::replace(spatial_defined, true) => json!("Spatial"),
        ColumnType::Spatial => record(
            "Spatial",
            vec![
                required("wkb", json!("bytes")),
                required("srid", json!("int")),
            ],
        ),
        ColumnType::Date => logical("int", "date"),
        ColumnType::Time { .. } => match field.time_type {
            TimeTypes::Micros => logical("long", "time-micros"),
            TimeTypes::Millis => logical("int", "time-millis"),
            TimeTypes::Text => json!("string"),
        },
        ColumnType::Timestamp { .. } => match field.time_type {
            TimeTypes::Micros => logical("long", "local-timestamp-micros"),
            // Kafka Connect knows no local timestamp.
            TimeTypes::Millis => logical("long", "timestamp-millis"),
            TimeTypes::Text => json!("string"),
        },
        // This fails validation, but the pipeline refuses such a column before it gets here.
        ColumnType::Unsupported => json!("unsupported"),
    }
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn required(name: &str, avro_type: Json) -> Json {
    json!({"name": name, "type": avro_type})
}

pub fn optional(name: &str, avro_type: Json) -> Json {
    json!({"name": name, "type": ["null", avro_type], "default": null})
}

pub fn namespace(schema: &str, table: &str) -> String {
    format!("rowtide.{}.{}", legal_name(schema), legal_name(table))
}

fn finish(table: &TableSchema, mut schema: Json) -> Result<String> {
    schema["namespace"] = json!(namespace(&table.name.schema, &table.name.table));
    validated(schema)
}

pub fn validated(schema: Json) -> Result<String> {
    let text = schema.to_string();
    let valid = apache_avro::Schema::parse(schema);
    valid.map_err(|e| Error::permanent(format!("its columns give no valid Avro schema: {e}")))?;
    Ok(text)
}
