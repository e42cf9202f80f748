//! Keeps the last value of each key, as replaying a keyed topic does, in bounded memory.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fs::File;
use std::io::{BufWriter, IntoInnerError};

use grenad::{MergeFunction, Reader, SortAlgorithm, Sorter, Writer};

use crate::{Error, Result};

/// Beyond this size, entries spill to temporary files.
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

    /// Visits the keys in the order of their bytes, which is not the order of the source's keys.
    pub fn visit(self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut entries = self.0.into_stream_merger_iter().map_err(cannot_spill)?;
        while let Some((key, value)) = entries.next().map_err(cannot_spill)? {
            visit(key, value)?;
        }
        Ok(())
    }

    /// Sorts the entries into a temporary file, which can be visited more than once. `inspect`
    /// is given each value that goes into it.
    pub fn into_file(self, mut inspect: impl FnMut(&[u8]) -> Result<()>) -> Result<SortedFile> {
        let file = tempfile::tempfile().map_err(cannot_spill)?;
        let mut writer = Writer::new(BufWriter::new(file));
        self.visit(|key, value| {
            inspect(value)?;
            writer.insert(key, value).map_err(cannot_spill)
        })?;
        let written = writer.into_inner().map_err(cannot_spill)?;
        let file = written.into_inner().map_err(IntoInnerError::into_error);
        file.map(SortedFile).map_err(cannot_spill)
    }
}

pub struct SortedFile(File);

impl SortedFile {
    /// As [`LastValues::visit`].
    pub fn visit(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let entries = Reader::new(&mut self.0).and_then(Reader::into_cursor);
        let mut entries = entries.map_err(cannot_spill)?;
        while let Some((key, value)) = entries.move_on_next().map_err(cannot_spill)? {
            visit(key, value)?;
        }
        Ok(())
    }
}

fn cannot_spill(error: impl std::fmt::Display) -> Error {
    Error::transient(format!(
        "cannot sort the topic's keys on disk: {error}. Point TMPDIR at a writable folder with room"
    ))
}
