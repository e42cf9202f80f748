//! Rows as short digests, so that a table's and a topic's can be compared.
//!
//! Invariant: both sides are reduced to the bytes that today's plan writes for each column. So a
//! row that was published under an older schema counts as a consumer of today's would read it.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::OnceLock;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use rowtide_core::{ColumnType, Result, Value};

use super::Plan;
use super::plan::Field;
use super::read::{not_avro, scalar};
use crate::Format;

/// A 64-bit hash for each column. It is never stored, so the hash may change between builds.
pub type Digest = Vec<u8>;
const COLUMN_BYTES: usize = size_of::<u64>();
/// For a value that was left out of its event on purpose. It equals any other.
const OMITTED: [u8; COLUMN_BYTES] = [0; COLUMN_BYTES];

impl Plan {
    pub fn digest(&self, row: &[Value]) -> Digest {
        let (mut digest, mut bytes) = (Vec::with_capacity(row.len() * COLUMN_BYTES), Vec::new());
        for (field, value) in self.fields.iter().zip(row) {
            bytes.clear();
            let mut hasher = DefaultHasher::new();
            hasher.write_u8(field.write(&mut bytes, value).is_ok().into());
            hasher.write(&bytes);
            digest.extend(match value {
                Value::Unavailable => OMITTED,
                _ => (hasher.finish() | 1).to_le_bytes(),
            });
        }
        digest
    }

    /// The columns in which two digests differ.
    pub fn differing<'a>(&'a self, a: &'a [u8], b: &'a [u8]) -> impl Iterator<Item = &'a str> {
        let pairs = a.chunks(COLUMN_BYTES).zip(b.chunks(COLUMN_BYTES));
        let columns = pairs.zip(&self.table.columns);
        let columns = columns.filter(|((a, b), _)| a != b && *a != OMITTED && *b != OMITTED);
        columns.map(|(_, column)| column.name.as_str())
    }
}

/// Reads the events of one writer schema.
pub struct RowReader<'a> {
    plan: &'a Plan,
    reader: GenericDatumReader<'a>,
    allows_omitted: bool,
    /// Where the writer's rows have each of the plan's fields. All rows of one schema are alike, so
    /// the first one tells.
    places: OnceLock<Vec<Option<usize>>>,
}

impl<'a> RowReader<'a> {
    pub fn new(plan: &'a Plan, schema: &'a Schema, allows_omitted: bool) -> Result<Self> {
        let reader = GenericDatumReader::builder(schema)
            .build()
            .map_err(not_avro)?;
        Ok(Self {
            plan,
            reader,
            allows_omitted,
            places: OnceLock::new(),
        })
    }

    /// The row that an event leaves, or `None` for a delete.
    pub fn row(&self, mut datum: &[u8]) -> Result<Option<Vec<Value>>> {
        let mut event = fields_of(self.reader.read_value(&mut datum).map_err(not_avro)?)?;
        let (mut image, unavailable) = match self.plan.format {
            Format::Flat if take(&mut event, "__status") == Avro::Int(2) => return Ok(None),
            Format::Flat => (event, Avro::Null),
            Format::Envelope | Format::Debezium => match take(&mut event, "after") {
                Avro::Null => return Ok(None),
                after => (fields_of(after)?, take(&mut event, "unavailable")),
            },
        };
        let omitted: HashSet<_> = match &unavailable {
            Avro::Array(names) if self.allows_omitted => names.iter().filter_map(text).collect(),
            _ => HashSet::new(),
        };
        let places = self.places.get_or_init(|| {
            let names = image.iter().map(|(name, _)| name);
            let places: HashMap<_, _> = names.zip(0..).collect();
            let place = |field: &Field| places.get(&field.name).copied();
            self.plan.fields.iter().map(place).collect()
        });
        let values = self.plan.fields.iter().zip(places).map(|(field, place)| {
            let written = place.and_then(|place| image.get_mut(place));
            let default = field.debezium.as_ref().and_then(|form| form.default());
            if let (None, Some(default)) = (&written, default) {
                return Ok(default.clone());
            }
            Ok(match (take_value(written), field.kind) {
                (Avro::Null, _) if omitted.contains(&*field.name) => Value::Unavailable,
                (Avro::Float(narrow), ColumnType::Double) => Value::Double(narrow.into()),
                (Avro::Record(mut parts), _) => {
                    match (take(&mut parts, "wkb"), take(&mut parts, "srid")) {
                        (Avro::Bytes(wkb), Avro::Int(srid)) => Value::Spatial {
                            wkb: wkb.into(),
                            srid,
                        },
                        _ => return Err(not_avro("it has a record that rowtide does not write")),
                    }
                }
                (value, _) => scalar(value)?,
            })
        });
        values.collect::<Result<_>>().map(Some)
    }
}

fn fields_of(record: Avro) -> Result<Vec<(String, Avro)>> {
    match record {
        Avro::Record(fields) => Ok(fields),
        _ => Err(not_avro("it is not one of rowtide's events")),
    }
}

fn text(value: &Avro) -> Option<&str> {
    match value {
        Avro::String(text) => Some(text),
        _ => None,
    }
}

fn take(fields: &mut [(String, Avro)], name: &str) -> Avro {
    take_value(fields.iter_mut().find(|(field, _)| field == name))
}

/// A field that the writer lacked reads as its default, which is null.
fn take_value(field: Option<&mut (String, Avro)>) -> Avro {
    match field.map(|(_, value)| std::mem::replace(value, Avro::Null)) {
        Some(Avro::Union(_, value)) => *value,
        value => value.unwrap_or(Avro::Null),
    }
}
