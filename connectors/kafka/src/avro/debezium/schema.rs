//! The schemas' JSON.
//!
//! Invariant: it is the JSON that Debezium registers, attribute for attribute, so the registry
//! answers with the ids that consumers already have.

use std::collections::BTreeMap;

use rowtide_core::Result;
use serde_json::{Value as Json, json};

use super::legal_namespace;
use crate::avro::plan::Field;
use crate::avro::schema::validated;
use crate::avro::schema::{optional, required};

const SNAPSHOT_STATES: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub fn key(prefix: &str, fields: &[&Field]) -> Result<String> {
    let fields = columns(fields.iter().copied());
    validated(record(prefix, "Key", fields, None))
}

pub fn value(prefix: &str, fields: &[Field]) -> Result<String> {
    let row = json!({
        "type": "record", "name": "Value", "fields": columns(fields.iter()),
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
    let entry = |field: &Field| Some(field.debezium.as_ref()?.schema(&field.name));
    fields.filter_map(entry).collect()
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

/// Each field's name and type, without what has no bearing on its bytes or their meaning.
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
    let fields = schema.pointer("/fields/0/type/1/fields")?;
    Some(encodings(fields).into_iter().collect())
}
