//! Reads envelopes and keys with apache-avro, by way of serde. Its generic values would copy every
//! field's name for every record.

use std::fmt;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use rowtide_core::Value;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[ouroboros::self_referencing]
pub struct Reader {
    schema: Schema,
    #[borrows(schema)]
    #[covariant]
    datums: GenericDatumReader<'this>,
}

impl Reader {
    pub fn of(schema: &str) -> Option<Self> {
        let schema = Schema::parse_str(schema).ok()?;
        Self::try_new(schema, |schema| GenericDatumReader::builder(schema).build()).ok()
    }

    /// `None` unless the bytes are exactly one datum.
    pub fn read<T: DeserializeOwned>(&self, mut bytes: &[u8]) -> Option<T> {
        let datum = self.borrow_datums().read_deser(&mut bytes).ok()?;
        bytes.is_empty().then_some(datum)
    }
}

#[derive(Deserialize)]
pub struct Envelope {
    pub before: Option<Row>,
    pub after: Option<Row>,
    pub op: String,
    pub unavailable: Option<Vec<String>>,
    pub source: Source,
}

#[derive(Deserialize)]
pub struct Source {
    pub position: String,
}

/// A record's fields as Avro's primitives: a date is still an `Int`, and a decimal `Bytes`.
pub struct Row(pub Vec<Value>);

struct Primitive(Value);

/// A field's name, which its place makes needless.
#[derive(Deserialize)]
#[serde(field_identifier)]
enum Name {
    #[serde(other)]
    Any,
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(record: D) -> Result<Self, D::Error> {
        record.deserialize_map(Fields)
    }
}

impl<'de> Deserialize<'de> for Primitive {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        field.deserialize_any(AnyPrimitive).map(Self)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Row, A::Error> {
        // A staged row gains two values.
        let mut row = Vec::with_capacity(fields.size_hint().unwrap_or_default() + 2);
        while let Some((Name::Any, Primitive(value))) = fields.next_entry()? {
            row.push(value);
        }
        Ok(Row(row))
    }
}

struct AnyPrimitive;

macro_rules! visit {
    ($($method:ident($type:ty) => $variant:ident,)+) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::$variant(value))
        }
    )+};
}

impl<'de> Visitor<'de> for AnyPrimitive {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a column's value")
    }

    visit! {
        visit_bool(bool) => Bool,
        visit_i32(i32) => Int,
        visit_i64(i64) => Long,
        visit_f32(f32) => Float,
        visit_f64(f64) => Double,
        visit_string(String) => Text,
        visit_byte_buf(Vec<u8>) => Bytes,
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Value, A::Error> {
        match <[Value; 2]>::try_from(Fields.visit_map(fields)?.0) {
            Ok([Value::Bytes(wkb), Value::Int(srid)]) => Ok(Value::Spatial {
                wkb: wkb.into(),
                srid,
            }),
            _ => Err(serde::de::Error::custom("a record that is no shape")),
        }
    }
}
