//! Rows as short digests, so that a table's and a topic's can be compared.
//!
//! Invariant: both sides are reduced to the bytes that today's plan writes for each column. So a
//! row that was published under an older schema counts as a consumer of today's would read it.

use std::hash::{DefaultHasher, Hasher};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use rowtide_core::{ColumnType, Result, Value};

use super::Plan;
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
        let is_omitted = |name: &str| {
            let is_listed = |item: &Avro| matches!(item, Avro::String(listed) if listed == name);
            self.allows_omitted
                && matches!(&unavailable, Avro::Array(names) if names.iter().any(is_listed))
        };
        let values = self.plan.fields.iter().map(|field| {
            let default = field.debezium.as_ref().and_then(|form| form.default());
            if let Some(default) =
                default.filter(|_| image.iter().all(|(name, _)| *name != field.name))
            {
                return Ok(default.clone());
            }
            Ok(match (take(&mut image, &field.name), field.kind) {
                (Avro::Null, _) if is_omitted(&field.name) => Value::Unavailable,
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

/// A field that the writer lacked reads as its default, which is null.
fn take(fields: &mut [(String, Avro)], name: &str) -> Avro {
    let field = fields.iter_mut().find(|(field, _)| field == name);
    match field.map(|(_, value)| std::mem::replace(value, Avro::Null)) {
        Some(Avro::Union(_, value)) => *value,
        value => value.unwrap_or(Avro::Null),
    }
}
