//! Events as Avro in the Confluent wire format: a zero byte, a schema id, then the datum.
//!
//! [`Writer`] produces a table's schemas and bytes. [`Decoder`] is the only code that reads Avro
//! bytes, and `changes`, `rows` and `json` convert its result for their users.

mod binary;
mod changes;
mod debezium_schema;
mod debezium_writer;
mod decoder;
mod field_type;
mod fields;
mod json;
mod names;
mod rows;
mod schema;
pub mod subjects;
mod type_changes;
mod writer;

pub use binary::split_header;
pub use changes::{ChangeDecoder, Unreadable};
pub use debezium_schema::is_same_key;
pub use decoder::Decoder;
pub use fields::write_field;
pub use json::{JsonDecoder, fetch_decoder, json_of};
pub use rows::{KeyDecoder, RowDecoder};
pub use writer::Writer;
