//! Shows records as JSON, with decimals, dates and times as exact text, and bytes as hex.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rowtide_core::{ColumnType, Result};
use serde_json::Value as Json;

use super::decoder::{Datum, Decoder, unframe};
use crate::client::registry::Registry;
use crate::format::values;

/// Decodes records of any schema, and fetches each schema once.
pub struct JsonDecoder {
    registry: Arc<Registry>,
    decoders: HashMap<u32, Result<Decoder>>,
}

impl JsonDecoder {
    pub fn new(registry: Arc<Registry>) -> Self {
        let decoders = HashMap::new();
        Self { registry, decoders }
    }

    /// The outer error means that the registry failed. The inner one concerns only this record.
    pub async fn decode(&mut self, bytes: &[u8]) -> Result<Result<Json>> {
        let id = match unframe(bytes) {
            Ok((id, _)) => id,
            Err(error) => return Ok(Err(error)),
        };
        let decoder = match self.decoders.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(fetch_decoder(&self.registry, id).await?),
        };
        let decoder = decoder.as_ref().map_err(Clone::clone);
        Ok(decoder.and_then(|decoder| json_of(decoder, bytes)))
    }
}

/// The inner error says that no record with this schema id can be decoded.
pub async fn fetch_decoder(registry: &Registry, id: u32) -> Result<Result<Decoder>> {
    let text = registry.find_schema(id).await?;
    Ok(text.and_then(|text| Decoder::parse(&text)))
}

pub fn json_of(decoder: &Decoder, bytes: &[u8]) -> Result<Json> {
    to_json(decoder.decode(unframe(bytes)?.1)?)
}

fn to_json(datum: Datum) -> Result<Json> {
    // Of a column's type, only the scale affects the text of a value.
    let kind = match datum {
        Datum::Record(record) => {
            let fields = record.schema.fields.iter().zip(record.fields);
            let entries = fields.map(|(field, datum)| Ok((field.name.clone(), to_json(datum)?)));
            return entries.collect::<Result<_>>().map(Json::Object);
        }
        Datum::Array(items) => return items.into_iter().map(to_json).collect(),
        Datum::Decimal(_, scale) => ColumnType::Decimal {
            precision: 38,
            scale: scale.min(38) as u8,
        },
        _ => ColumnType::Timestamp { scale: 6 },
    };
    Ok(values::to_json(&datum.into_value()?, kind))
}
