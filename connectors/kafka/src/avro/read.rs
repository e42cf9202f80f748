//! Reads records back, with apache-avro.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value as Avro;
use rowtide_core::{ColumnType, Error, Result, Value};
use serde_json::{Value as Json, json};

use super::{Plan, split_header};
use crate::registry::Registry;

pub fn not_avro(cause: impl std::fmt::Display) -> Error {
    Error::permanent(format!("the record is not valid Avro: {cause}"))
}

pub fn parse_schema(text: &str) -> Result<Schema> {
    Schema::parse_str(text).or_else(|error| {
        let mut schema = serde_json::from_str(text).map_err(|_| not_avro(error))?;
        make_strict(&mut schema);
        Schema::parse(schema).map_err(not_avro)
    })
}

/// Java lets through namespaces and defaults that apache-avro refuses. Decoding needs neither.
fn make_strict(schema: &mut Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(make_strict),
        Json::Object(attributes) => {
            attributes.remove("default");
            if let Some(Json::String(namespace)) = attributes.get_mut("namespace") {
                *namespace = super::debezium::legal_namespace(namespace);
            }
            attributes.values_mut().for_each(make_strict);
        }
        _ => {}
    }
}

pub fn unframe(bytes: &[u8]) -> Result<(u32, &[u8])> {
    split_header(bytes).ok_or_else(|| not_avro("it has no Schema Registry header"))
}

pub fn decode(schema: &Schema, mut datum: &[u8]) -> Result<Avro> {
    let reader = GenericDatumReader::builder(schema)
        .build()
        .map_err(not_avro)?;
    let value = reader.read_value(&mut datum).map_err(not_avro)?;
    if datum.is_empty() {
        Ok(value)
    } else {
        Err(not_avro("bytes are left over"))
    }
}

/// The value that the writer would encode as this scalar.
pub fn scalar(avro: Avro) -> Result<Value> {
    let ticks = |micros: i64| {
        micros
            .checked_mul(10)
            .ok_or_else(|| not_avro("a time is out of range"))
    };
    Ok(match avro {
        Avro::Null => Value::Null,
        Avro::Boolean(value) => Value::Bool(value),
        Avro::Int(value) => Value::Int(value),
        Avro::Long(value) => Value::Long(value),
        Avro::Float(value) => Value::Float(value),
        Avro::Double(value) => Value::Double(value),
        Avro::Decimal(decimal) => {
            Value::Decimal(unscaled(&Vec::try_from(&decimal).map_err(not_avro)?)?)
        }
        Avro::String(text) => Value::Text(text),
        Avro::Uuid(uuid) => Value::Uuid(uuid),
        Avro::Bytes(bytes) => Value::Bytes(bytes),
        Avro::Date(days) => Value::Date(days),
        Avro::TimeMillis(millis) => Value::Time(ticks(i64::from(millis) * 1000)?),
        Avro::TimestampMillis(millis) => Value::Timestamp(ticks(millis.saturating_mul(1000))?),
        Avro::TimeMicros(micros) => Value::Time(ticks(micros)?),
        Avro::LocalTimestampMicros(micros) => Value::Timestamp(ticks(micros)?),
        _ => return Err(not_avro("it has a type that rowtide does not write")),
    })
}

pub fn unscaled(bytes: &[u8]) -> Result<i128> {
    if bytes.len() > size_of::<i128>() {
        return Err(not_avro("a decimal has more than 38 digits"));
    }
    let sign = bytes
        .first()
        .map_or(0, |first| i128::from(first.cast_signed() >> 7));
    Ok(bytes
        .iter()
        .fold(sign, |number, byte| number << 8 | i128::from(*byte)))
}

/// Turns a record's key into a row of which nothing else is known.
pub struct KeyReader<'a> {
    plan: &'a Plan,
    schema: Schema,
}

impl<'a> KeyReader<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let schema = parse_schema(plan.key_schema.as_deref().unwrap_or_default())?;
        Ok(Self { plan, schema })
    }

    pub fn row(&self, key: &[u8]) -> Result<Vec<Value>> {
        let Avro::Record(fields) = decode(&self.schema, unframe(key)?.1)? else {
            return Err(not_avro("its key is not a record"));
        };
        let mut row = vec![Value::Unavailable; self.plan.fields.len()];
        for (&i, (_, value)) in self.plan.table.key.iter().zip(fields) {
            row[i] = scalar(value)?;
        }
        Ok(row)
    }
}

/// Shows records as JSON: decimals, dates and times as exact text, and bytes as hex.
pub struct JsonReader {
    registry: Arc<Registry>,
    schemas: HashMap<u32, Result<Schema>>,
}

impl JsonReader {
    pub fn new(registry: Arc<Registry>) -> Self {
        let schemas = HashMap::new();
        Self { registry, schemas }
    }

    /// The outer error is the registry's, and the inner one is this record's alone.
    pub async fn read(&mut self, bytes: Option<&[u8]>) -> Result<Result<Json>> {
        let Some(bytes) = bytes else {
            return Ok(Ok(Json::Null));
        };
        let id = match unframe(bytes) {
            Ok((id, _)) => id,
            Err(error) => return Ok(Err(error)),
        };
        let schema = match self.schemas.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(fetch_schema(&self.registry, id).await?),
        };
        let schema = schema.as_ref().map_err(Clone::clone);
        Ok(schema.and_then(|schema| json_of(schema, bytes)))
    }
}

/// The inner error says that no record with this schema id can be decoded.
pub async fn fetch_schema(registry: &Registry, id: u32) -> Result<Result<Schema>> {
    let text = registry.find_schema(id).await?;
    Ok(text.and_then(|text| parse_schema(&text)))
}

pub fn json_of(schema: &Schema, bytes: &[u8]) -> Result<Json> {
    let resolved = ResolvedSchema::try_from(schema).map_err(not_avro)?;
    to_json(
        decode(schema, unframe(bytes)?.1)?,
        schema,
        resolved.get_names(),
    )
}

fn to_json(value: Avro, schema: &Schema, names: &NamesRef) -> Result<Json> {
    let mismatch = || not_avro("it does not fit its schema");
    Ok(match (value, schema) {
        (value, Schema::Ref { name }) => {
            to_json(value, names.get(name).ok_or_else(mismatch)?, names)?
        }
        (Avro::Union(branch, value), Schema::Union(union)) => to_json(
            *value,
            union.variants().get(branch as usize).ok_or_else(mismatch)?,
            names,
        )?,
        (Avro::Record(values), Schema::Record(record)) => {
            let fields = values.into_iter().zip(&record.fields);
            let entry =
                |((name, value), field): ((String, Avro), &apache_avro::schema::RecordField)| {
                    Ok((name, to_json(value, &field.schema, names)?))
                };
            Json::Object(fields.map(entry).collect::<Result<_>>()?)
        }
        (Avro::Array(items), Schema::Array(array)) => {
            let items = items
                .into_iter()
                .map(|item| to_json(item, &array.items, names));
            Json::Array(items.collect::<Result<_>>()?)
        }
        (value, schema) => match scalar(value)? {
            Value::Null => Json::Null,
            Value::Bool(value) => json!(value),
            Value::Int(value) => json!(value),
            Value::Long(value) => json!(value),
            // By way of text, or 0.1 would show the error of widening it.
            Value::Float(value) => json!(value.to_string().parse::<f64>().ok()),
            Value::Double(value) => json!(value),
            value => json!(value.text(text_type(schema))),
        },
    })
}

/// Only the scale matters to the text form.
fn text_type(schema: &Schema) -> ColumnType {
    match schema {
        Schema::Decimal(decimal) => ColumnType::Decimal {
            precision: 38,
            scale: decimal.scale.min(38) as u8,
        },
        _ => ColumnType::Timestamp { scale: 6 },
    }
}
