//! The schemas' JSON.
//!
//! Invariant: a key's schema text depends only on the key columns' names and Avro types. Any other
//! text would be a new schema id, and so a new key. These schemas are a public format.

use std::collections::BTreeMap;

use rowtide_core::{ColumnType, Error, Result, TableSchema};
use serde_json::{Value as Json, json};

use super::names::legal_name;
use super::plan::Field;
use crate::Format;

pub const FLAT_FIELDS: [&str; 3] = ["__status", "__position", "__ts_ms"];
const COLUMN_NAME: &str = "rowtide.column";
const COLUMN_TYPE: &str = "rowtide.type";

pub fn key(table: &TableSchema, fields: &[Field]) -> Result<String> {
    let field =
        |&i: &usize| json!({"name": fields[i].name, "type": avro_type(&fields[i], &mut false)});
    finish(table, record("Key", table.key.iter().map(field).collect()))
}

pub fn value(table: &TableSchema, fields: &[Field], format: Format) -> Result<String> {
    let mut spatial_defined = false;
    let mut row = Vec::new();
    for (field, column) in fields.iter().zip(&table.columns) {
        let avro_type = avro_type(field, &mut spatial_defined);
        let mut entry = match field.nullable {
            true => optional(&field.name, avro_type),
            false => required(&field.name, avro_type),
        };
        entry[COLUMN_NAME] = json!(column.name);
        entry[COLUMN_TYPE] = json!(column.sql.declared);
        row.push(entry);
    }
    let schema = match format {
        Format::Flat => {
            let types = ["int", "string", "long"];
            row.extend(
                FLAT_FIELDS
                    .iter()
                    .zip(types)
                    .map(|(name, t)| required(name, json!(t))),
            );
            record("Row", row)
        }
        _ => envelope(record("Value", row)),
    };
    finish(table, schema)
}

/// Each column's type, from a value schema of any format.
pub fn columns_of(schema: &str) -> BTreeMap<String, String> {
    let schema: Json = serde_json::from_str(schema).unwrap_or_default();
    if let Some(columns) = super::debezium::columns_of(&schema) {
        return columns;
    }
    let fields = schema
        .pointer("/fields/0/type/1/fields")
        .filter(|_| schema["name"] == "Envelope");
    let fields = fields.unwrap_or(&schema["fields"]).as_array();
    let column = |field: &Json| {
        Some((
            field[COLUMN_NAME].as_str()?.to_owned(),
            field[COLUMN_TYPE].as_str()?.to_owned(),
        ))
    };
    fields.into_iter().flatten().filter_map(column).collect()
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
        _ if field.as_text => json!("string"),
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
        ColumnType::Time { .. } => logical("long", "time-micros"),
        ColumnType::Timestamp { .. } => logical("long", "local-timestamp-micros"),
        // Fails validation: the pipeline refuses such a column before it gets here.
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

fn finish(table: &TableSchema, mut schema: Json) -> Result<String> {
    let (schema_name, table_name) = (
        legal_name(&table.name.schema),
        legal_name(&table.name.table),
    );
    schema["namespace"] = json!(format!("rowtide.{schema_name}.{table_name}"));
    validated(schema)
}

pub fn validated(schema: Json) -> Result<String> {
    let valid = apache_avro::Schema::parse_str(&schema.to_string());
    valid.map_err(|e| Error::permanent(format!("its columns give no valid Avro schema: {e}")))?;
    Ok(schema.to_string())
}
