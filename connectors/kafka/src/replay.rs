//! What replaying a keyed topic leaves, in bounded memory. Sweeps and audits both stand on this.

use std::borrow::Cow;
use std::convert::Infallible;

use grenad::{MergeFunction, SortAlgorithm, Sorter};
use rowtide_core::{Error, Result};

use crate::avro::{KeyReader, partition_of, split_header};
use crate::inspect::Keying;
use crate::range::Record;

/// Beyond this, entries spill to temporary files.
const MEMORY_BYTES: usize = 10 << 20;

/// At this many files, all are merged into one.
const OPEN_FILES_MAX: usize = 250;

struct LastWins;

impl MergeFunction for LastWins {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values.last().cloned().unwrap_or_default())
    }
}

/// The last value that each key was given.
pub struct LastValues(Sorter<LastWins>);

impl Default for LastValues {
    fn default() -> Self {
        let mut sorter = Sorter::builder(LastWins);
        sorter.dump_threshold(MEMORY_BYTES).allow_realloc(false);
        sorter.max_nb_chunks(OPEN_FILES_MAX);
        sorter.sort_algorithm(SortAlgorithm::Stable);
        Self(sorter.build())
    }
}

impl LastValues {
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(key, value).map_err(cannot_spill)
    }

    /// Visits the keys in the order of their bytes, which only brings equal ones together.
    pub fn visit(self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut entries = self.0.into_stream_merger_iter().map_err(cannot_spill)?;
        while let Some((key, value)) = entries.next().map_err(cannot_spill)? {
            visit(key, value)?;
        }
        Ok(())
    }
}

fn cannot_spill(error: grenad::Error<Infallible>) -> Error {
    Error::transient(format!(
        "cannot sort the topic's keys on disk: {error}. Point TMPDIR at a writable folder with room"
    ))
}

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
