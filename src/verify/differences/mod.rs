//! Finds the keys for which a table and its topic hold different rows, in bounded memory.
//!
//! Invariant: keys are matched by their encoded bytes alone, as compaction matches them.

use futures_util::TryStreamExt;
use rowtide_core::topic::Audit;
use rowtide_core::{Event, LastValues, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The key is in the table, and not in the topic.
    Missing,
    /// The key is in the topic, and not in the table.
    Extra,
    /// The key is in both, with other values in these columns.
    Different(Vec<String>),
    /// The key changed again after the point of comparison, so it cannot be compared.
    Changing,
}

/// One thing that is known of a key. It is stored as a byte after the key's own bytes, so that all
/// the facts of one key sort together.
#[derive(Clone, Copy)]
enum Fact {
    /// The key differed when [`Differences::narrow`] was called.
    Candidate,
    Topic,
    Table,
    Changing,
}

/// The value of each [`Fact`] of one key. `Topic` and `Table` hold the digest of the row, or
/// nothing if the row is deleted.
type Facts = [Option<Vec<u8>>; 4];

/// What [`Differences::narrow`] counted.
#[derive(Debug, Default, PartialEq)]
pub struct KeyCounts {
    pub differing: u64,
    /// The number of distinct keys in the table.
    pub in_table: u64,
}

pub struct Differences {
    audit: Box<dyn Audit>,
    facts: LastValues,
    is_narrowed: bool,
}

impl Differences {
    pub fn new(audit: Box<dyn Audit>) -> Self {
        Self {
            audit,
            facts: LastValues::default(),
            is_narrowed: false,
        }
    }

    /// Records each event's row as what the table now holds for its key.
    pub fn expect(&mut self, events: &[Event]) -> Result<()> {
        events.iter().try_for_each(|event| {
            let digest = event.after.as_ref().map(|row| self.audit.digest(row));
            let (key, digest) = (self.audit.key(event.row())?, digest.unwrap_or_default());
            set_fact(&mut self.facts, key, Fact::Table, &digest)
        })
    }

    /// Makes any difference in the events' keys a [`Mismatch::Changing`].
    pub fn mark_changing(&mut self, events: &[Event]) -> Result<()> {
        events.iter().try_for_each(|event| {
            let key = self.audit.key(event.row())?;
            set_fact(&mut self.facts, key, Fact::Changing, &[])
        })
    }

    /// Reads on to the topic's present end. `progress` is given the offsets read and their total.
    pub async fn read_topic(&mut self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        let mut batches = self.audit.read_to_end();
        while let Some(batch) = batches.try_next().await? {
            for (key, digest) in batch.records {
                set_fact(&mut self.facts, key, Fact::Topic, &digest)?;
            }
            progress(batch.offsets_read, batch.offsets_total);
        }
        Ok(())
    }

    /// Limits the comparison to the keys that differ now. No other key is reported later.
    pub fn narrow(&mut self) -> Result<KeyCounts> {
        let (mut kept, mut counts) = (LastValues::default(), KeyCounts::default());
        for_each_key(std::mem::take(&mut self.facts), |key, facts| {
            counts.in_table += u64::from(facts[Fact::Table as usize].is_some());
            if self.mismatch(facts).is_some() {
                counts.differing += 1;
                for fact in [Fact::Candidate, Fact::Topic, Fact::Table] {
                    let value = facts[fact as usize].as_deref().unwrap_or_default();
                    set_fact(&mut kept, key.to_vec(), fact, value)?;
                }
            }
            Ok(())
        })?;
        (self.facts, self.is_narrowed) = (kept, true);
        Ok(counts)
    }

    /// Gives `found` each mismatch with its key's bytes, and returns the audit for a repair.
    pub fn finish(
        mut self,
        mut found: impl FnMut(Mismatch, &[u8], &dyn Audit) -> Result<()>,
    ) -> Result<Box<dyn Audit>> {
        for_each_key(std::mem::take(&mut self.facts), |key, facts| {
            let mismatch = self.mismatch(facts);
            mismatch.map_or(Ok(()), |mismatch| found(mismatch, key, &*self.audit))
        })?;
        Ok(self.audit)
    }

    fn mismatch(&self, facts: &Facts) -> Option<Mismatch> {
        let [candidate, topic, table, changing] = facts;
        if self.is_narrowed && candidate.is_none() {
            return None;
        }
        let mismatch = match (
            topic.as_deref().unwrap_or_default(),
            table.as_deref().unwrap_or_default(),
        ) {
            ([], []) => return None,
            ([], _) => Mismatch::Missing,
            (_, []) => Mismatch::Extra,
            (topic, table) => match self.audit.differing_columns(topic, table) {
                columns if columns.is_empty() => return None,
                columns => Mismatch::Different(columns),
            },
        };
        Some(match changing {
            Some(_) => Mismatch::Changing,
            None => mismatch,
        })
    }
}

fn set_fact(facts: &mut LastValues, mut key: Vec<u8>, fact: Fact, value: &[u8]) -> Result<()> {
    key.push(fact as u8);
    facts.set(&key, value)
}

fn for_each_key(
    entries: LastValues,
    mut visit: impl FnMut(&[u8], &Facts) -> Result<()>,
) -> Result<()> {
    let (mut current, mut facts) = (Vec::new(), Facts::default());
    entries.visit(|entry, value| {
        let Some((fact, key)) = entry.split_last() else {
            return Ok(());
        };
        if key != current {
            visit(&current, &facts)?;
            (current, facts) = (key.to_vec(), Facts::default());
        }
        facts[usize::from(*fact)] = Some(value.to_vec());
        Ok(())
    })?;
    visit(&current, &facts)
}

#[cfg(test)]
mod tests;
