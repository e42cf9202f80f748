//! Events as Avro in the Confluent wire format: a zero byte, a schema id, then the datum.

mod binary;
pub mod debezium;
mod digest;
mod encoder;
mod names;
mod plan;
mod read;
mod schema;
#[cfg(test)]
mod tests;

pub use digest::RowReader;
pub use encoder::{Encoder, Route, partition_of};
pub use plan::Plan;
pub use read::{JsonReader, KeyReader, fetch_schema, json_of, parse_schema, unframe, unscaled};
pub use schema::columns_of;

pub fn header(schema_id: u32) -> [u8; 5] {
    let [a, b, c, d] = schema_id.to_be_bytes();
    [0, a, b, c, d]
}

pub fn split_header(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let ([0, id @ ..], datum) = bytes.split_first_chunk::<5>()? else {
        return None;
    };
    Some((u32::from_be_bytes(*id), datum))
}
