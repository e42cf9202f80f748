//! Decodes the Confluent wire format into JSON, with apache-avro and none of the product's code.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordSchema, ResolvedSchema};
use apache_avro::types::Value as Avro;
use apache_avro::{BigDecimal, Schema};
use serde_json::{Value, json};

use crate::registry::Registry;
use crate::text;

/// A registered schema, parsed.
pub(crate) struct Codec {
    root: Schema,
    named: HashMap<Name, Schema>,
}

#[derive(Default)]
pub(crate) struct Codecs(Mutex<HashMap<usize, Arc<Codec>>>);

impl Codecs {
    pub(crate) fn decode(&self, registry: &Registry, framed: &[u8]) -> (Value, Arc<Codec>) {
        let Some(([0, id @ ..], body)) = framed.split_first_chunk::<5>() else {
            panic!("not in the Confluent wire format: {}", text::bytes(framed));
        };
        let id = u32::from_be_bytes(*id) as usize;
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let codec = known
            .entry(id)
            .or_insert_with(|| Arc::new(Codec::new(registry.schema(id))));
        (codec.decode(body), codec.clone())
    }
}

impl Codec {
    fn new(schema: Value) -> Self {
        let root = Schema::parse(schema).expect("a valid schema");
        let resolved = ResolvedSchema::new(&root).expect("resolvable names");
        let named = resolved
            .get_names()
            .iter()
            .map(|(name, &schema)| (name.clone(), schema.clone()))
            .collect();
        Self { root, named }
    }

    fn decode(&self, mut body: &[u8]) -> Value {
        let schema = &self.root;
        let reader = GenericDatumReader::builder(schema)
            .build()
            .expect("a reader");
        let value = reader.read_value(&mut body).expect("a datum of its schema");
        assert!(body.is_empty(), "{} bytes follow the datum", body.len());
        self.to_json(value, schema)
    }

    /// The record that holds the table's columns: an envelope's `after`, or else the root.
    pub(crate) fn row(&self) -> &RecordSchema {
        let Schema::Record(root) = &self.root else {
            panic!("the root is not a record")
        };
        let after = root.fields.iter().find(|field| field.name == "after");
        match after.map(|field| self.present(&field.schema)) {
            Some(Schema::Record(row)) => row,
            _ => root,
        }
    }

    /// The type of a nullable field's values.
    pub(crate) fn present<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Union(union) => {
                let branch = union
                    .variants()
                    .iter()
                    .find(|branch| **branch != Schema::Null);
                self.present(branch.expect("a branch besides null"))
            }
            Schema::Ref { name } => &self.named[name],
            _ => schema,
        }
    }

    fn to_json(&self, value: Avro, schema: &Schema) -> Value {
        match (value, schema) {
            (value, Schema::Ref { name }) => self.to_json(value, &self.named[name]),
            (Avro::Union(branch, value), Schema::Union(union)) => {
                self.to_json(*value, &union.variants()[branch as usize])
            }
            (Avro::Record(values), Schema::Record(record)) => {
                let fields = values.into_iter().zip(&record.fields);
                fields
                    .map(|((name, value), field)| (name, self.to_json(value, &field.schema)))
                    .collect()
            }
            (Avro::Array(items), Schema::Array(array)) => items
                .into_iter()
                .map(|item| self.to_json(item, &array.items))
                .collect(),
            (Avro::Map(entries), Schema::Map(map)) => entries
                .into_iter()
                .map(|(key, value)| (key, self.to_json(value, &map.types)))
                .collect(),
            (Avro::Decimal(decimal), Schema::Decimal(declared)) => {
                let unscaled = BigDecimal::new(decimal.into(), 0).to_plain_string();
                let digits = unscaled.trim_start_matches('-').len();
                assert!(
                    digits <= declared.precision.into(),
                    "{unscaled} exceeds its precision"
                );
                json!(text::decimal(&unscaled, declared.scale))
            }
            (Avro::Null, _) => Value::Null,
            (Avro::Boolean(value), _) => json!(value),
            (Avro::Int(value), _) => json!(value),
            (Avro::Long(value), _) => json!(value),
            (Avro::Float(value), _) => json!(f64::from(value)),
            (Avro::Double(value), _) => json!(value),
            (Avro::String(value) | Avro::Enum(_, value), _) => json!(value),
            (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), _) => json!(text::bytes(&bytes)),
            (Avro::Uuid(uuid), _) => json!(uuid.to_string()),
            (Avro::Date(days), _) => json!(text::date(days.into())),
            (Avro::TimeMillis(millis), _) => json!(text::time(i128::from(millis) * 1_000_000, 3)),
            (Avro::TimeMicros(micros), _) => json!(text::time(i128::from(micros) * 1000, 6)),
            (Avro::LocalTimestampMicros(micros), _) => {
                json!(text::timestamp(i128::from(micros) * 1000, 6))
            }
            (Avro::TimestampMillis(since_1970) | Avro::TimestampMicros(since_1970), _) => {
                json!(since_1970)
            }
            (value, _) => panic!("no event should hold {value:?}"),
        }
    }
}
