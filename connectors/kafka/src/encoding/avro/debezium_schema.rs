//! The Avro schemas of Debezium's format, as Confluent's Avro converter writes them.
//!
//! Invariant: this is the JSON that Debezium registers, attribute for attribute, so the registry
//! answers with the ids that consumers already have.

use std::collections::BTreeMap;

use rowtide_core::{ColumnType, Result, Value};
use serde_json::{Value as Json, json};

use super::binary;
use super::schema::{ROW_FIELDS, optional, required, validated};
use crate::format::debezium::{ConnectColumn, legal_namespace};
use crate::format::values::to_json;
use crate::format::{Field, TableFormat};

const SNAPSHOT_STATES: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub fn key(table: &TableFormat, prefix: &str) -> Result<String> {
    let fields = columns(table.schema.key.iter().map(|&i| &table.fields[i]));
    validated(record(prefix, "Key", fields, None))
}

pub fn value(table: &TableFormat, prefix: &str) -> Result<String> {
    let row = json!({
        "type": "record", "name": "Value", "fields": columns(table.fields.iter()),
        "connect.name": format!("{prefix}.Value"),
    });
    let transaction = vec![
        required("id", json!("string")),
        required("total_order", json!("long")),
        required("data_collection_order", json!("long")),
    ];
    let fields = vec![
        optional("before", row),
        optional("after", json!("Value")),
        required("source", source()),
        optional(
            "transaction",
            record("event", "block", transaction, Some(1)),
        ),
        required("op", json!("string")),
        optional("ts_ms", json!("long")),
        optional("ts_us", json!("long")),
        optional("ts_ns", json!("long")),
    ];
    validated(record(prefix, "Envelope", fields, Some(2)))
}

fn source() -> Json {
    let snapshot = json!({
        "type": "string", "connect.version": 1, "connect.parameters": {"allowed": SNAPSHOT_STATES},
        "connect.default": "false", "connect.name": "io.debezium.data.Enum",
    });
    let fields = vec![
        required("version", json!("string")),
        required("connector", json!("string")),
        required("name", json!("string")),
        required("ts_ms", json!("long")),
        json!({"name": "snapshot", "type": [snapshot, "null"], "default": "false"}),
        required("db", json!("string")),
        optional("sequence", json!("string")),
        optional("ts_us", json!("long")),
        optional("ts_ns", json!("long")),
        required("schema", json!("string")),
        required("table", json!("string")),
        optional("change_lsn", json!("string")),
        optional("commit_lsn", json!("string")),
        optional("event_serial_no", json!("long")),
    ];
    record("io.debezium.connector.sqlserver", "Source", fields, Some(1))
}

fn columns<'a>(fields: impl Iterator<Item = &'a Field>) -> Vec<Json> {
    let entry = |field: &Field| Some(field_schema(&field.name, field.debezium.as_ref()?));
    fields.filter_map(entry).collect()
}

/// A column's field in its record, with its attributes in the converter's order.
fn field_schema(field: &str, connect: &ConnectColumn) -> Json {
    let (base, name, logical) = connect.connect_type();
    let default = connect.default().map(default_json);
    let mut avro = json!({"type": base});
    if let (ColumnType::Decimal { precision, scale }, Some(_)) = (connect.column.kind, &name) {
        avro = json!({
            "type": base, "scale": scale, "precision": precision, "connect.version": 1,
            "connect.parameters": {
                "scale": scale.to_string(),
                "connect.decimal.precision": precision.to_string(),
            },
        });
    }
    let is_short = base == "int" && matches!(&*connect.column.sql.base, "tinyint" | "smallint");
    let attributes = [
        ("connect.version", name.as_ref().map(|_| json!(1))),
        ("connect.default", default.clone()),
        ("connect.name", name.map(Json::from)),
        ("connect.type", is_short.then(|| json!("int16"))),
        ("logicalType", logical.map(Json::from)),
    ];
    if attributes.iter().all(|(_, value)| value.is_none()) {
        avro = json!(base);
    }
    for (attribute, value) in attributes {
        if let Some(value) = value {
            avro[attribute] = value;
        }
    }
    match (connect.is_optional(), default) {
        (false, None) => required(field, avro),
        (false, Some(default)) => json!({"name": field, "type": avro, "default": default}),
        (true, None) => optional(field, avro),
        (true, Some(default)) => {
            json!({"name": field, "type": [avro, "null"], "default": default})
        }
    }
}

/// A primitive as a schema's default. Avro writes bytes there as text, one character for each.
fn default_json(primitive: &Value) -> Json {
    let characters = |bytes: &[u8]| json!(String::from_iter(bytes.iter().map(|b| char::from(*b))));
    match primitive {
        Value::Date(days) => json!(days),
        Value::Bytes(bytes) => characters(bytes),
        Value::Decimal(unscaled) => {
            let mut encoded = Vec::new();
            binary::decimal(&mut encoded, *unscaled);
            characters(&encoded[1..])
        }
        _ => to_json(primitive, ColumnType::Text),
    }
}

fn record(prefix: &str, name: &str, fields: Vec<Json>, version: Option<u8>) -> Json {
    let namespace = legal_namespace(prefix);
    let mut record =
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields});
    if let Some(version) = version {
        record["connect.version"] = json!(version);
    }
    record["connect.name"] = json!(format!("{prefix}.{name}"));
    record
}

/// Each field's name and type, without the attributes that affect neither its bytes nor their
/// meaning.
fn encodings(fields: &Json) -> Vec<(String, String)> {
    fn describe(avro: &Json) -> String {
        match avro {
            Json::Array(branches) => Vec::from_iter(branches.iter().map(describe)).join(" or "),
            Json::Object(attributes) if attributes.contains_key("scale") => {
                format!("decimal({},{})", avro["precision"], avro["scale"])
            }
            Json::Object(attributes) => {
                describe(attributes.get("connect.name").unwrap_or(&avro["type"]))
            }
            _ => avro.as_str().unwrap_or_default().into(),
        }
    }
    let fields = fields.as_array().into_iter().flatten();
    fields
        .map(|field| (describe(&field["name"]), describe(&field["type"])))
        .collect()
}

/// Whether two key schemas give every key the same datum. Defaults and namespaces may differ.
pub fn is_same_key(one: &str, other: &str) -> bool {
    let of = |text| encodings(&serde_json::from_str::<Json>(text).unwrap_or_default()["fields"]);
    of(one) == of(other)
}

/// Each column's type, if this is a value schema of Debezium's.
pub fn columns_of(schema: &Json) -> Option<BTreeMap<String, String>> {
    schema.get("connect.name")?;
    let fields = schema.pointer(ROW_FIELDS)?;
    Some(encodings(fields).into_iter().collect())
}
