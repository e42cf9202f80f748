//! Turns the events that [`crate::format`] describes into bytes, and bytes back into values.
//!
//! Each encoding has a folder. Avro is the only one, and it keeps its schemas in the registry.

pub mod avro;
