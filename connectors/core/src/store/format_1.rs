//! The migration from format 1. No other code knows that format.
//!
//! Invariant: a migrated entry continues from the same position, and starts no load. What format 1
//! did not record stays unknown until the table is next prepared.

use serde_json::{Map, Value as Json, json};

type Object = Map<String, Json>;

/// What is malformed is left for the decoder to refuse.
pub fn migrate(mut state: Json) -> Json {
    let mut change = |pointer, migrate: fn(&mut Object)| {
        if let Some(Json::Object(object)) = state.pointer_mut(pointer) {
            migrate(object);
        }
    };
    change("", checkpoint);
    change("/layout", layout);
    change("/stream", stream);
    change("/action/move", stream);
    change("/footprint", fingerprint);
    state
}

/// Format 1 cannot tell a table that was loaded from one whose position was imported.
fn checkpoint(entry: &mut Object) {
    if entry.contains_key("epoch") && entry.contains_key("stream") {
        entry.insert("completeness".into(), json!("unknown"));
    }
}

fn layout(layout: &mut Object) {
    let count = |field| {
        layout
            .get(field)
            .and_then(Json::as_array)
            .map_or(0, Vec::len)
    };
    let key = (count("key_schema_ids") > 0).then(|| json!([]));
    let topic_ids = vec![Json::Null; count("topics")];
    layout.insert("key".into(), json!(key));
    layout.insert("topic_ids".into(), json!(topic_ids));
}

fn stream(stream: &mut Object) {
    if let Some(id) = stream.remove("repair") {
        stream.insert("purpose".into(), json!({"repair": id}));
    }
    if stream.remove("was_ahead") == Some(json!(true)) {
        stream.insert("gap".into(), json!("went_back"));
    }
    let copying = stream.get_mut("load").and_then(|l| l.get_mut("copying"));
    if let Some(Json::Object(copying)) = copying {
        let after = copying.remove("after");
        copying.insert("ranges".into(), json!([{"after": after, "through": null}]));
    }
}

/// Format 1 wrote each column under the source's name, and did not record who made it.
fn fingerprint(fingerprint: &mut Object) {
    if let Some(Json::Array(columns)) = fingerprint.get_mut("columns") {
        for column in columns {
            *column = json!({"source": column, "target": column});
        }
    }
}
