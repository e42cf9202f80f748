//! Checks that a new event could supersede a record. Sweeps and audits both rely on that.

pub use rowtide_core::LastValues;
use rowtide_core::{Error, Result};

use crate::avro::{KeyReader, partition_of, split_header};
use crate::inspect::Keying;
use crate::range::Record;

/// Refuses a record that has a row's key in other bytes or in another partition, or has no key,
/// since no new event could supersede it. A key that is not Avro is no row's, and passes.
pub fn check_key(
    record: &Record<impl AsRef<[u8]>>,
    topic: &str,
    keying: Keying,
    reader: &KeyReader,
) -> Result<()> {
    let key = record.key.as_ref().map(AsRef::as_ref);
    match key.map(|key| (key, split_header(key))) {
        Some((_, None)) => return Ok(()),
        Some((key, Some((id, _)))) if Some(id) == keying.schema_id => {
            let is_placed = record.partition == partition_of(key, keying.partitions);
            if is_placed || reader.row(key).is_err() {
                return Ok(());
            }
        }
        _ => {}
    }
    Err(cannot_supersede(&record.place(topic)))
}

pub fn cannot_supersede(record: &str) -> Error {
    Error::permanent(format!(
        "{record} has another key schema or partitioning, so new events do not supersede it. \
         Delete the topic or give the table a new one, and run `rowtide resync`"
    ))
}
