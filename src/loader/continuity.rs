//! Checks that the loader can continue from a table's stored offsets.
//!
//! Invariant: a read continues from stored offsets only in the topic that they came from, and only
//! if Kafka has removed no event that the table still needs.

use chrono::Utc;
use rowtide_core::topic::TopicFacts;
use rowtide_core::warehouse::Progress;
use rowtide_core::{Error, Result};

const RELOAD: &str = "Reload the table, as docs/warehouse.md describes";

/// Whether `offsets` is before `others` in any partition.
pub fn is_before(offsets: &[i64], others: &[i64]) -> bool {
    offsets
        .iter()
        .zip(others)
        .any(|(offset, other)| offset < other)
}

pub fn check_same_topic(progress: &Progress, id: Option<&str>, facts: TopicFacts) -> Result<()> {
    let ids = progress.topic_id.as_deref().zip(id);
    let change = if ids.is_some_and(|(known, id)| known != id) {
        "made anew"
    } else if ![0, facts.partitions as usize].contains(&progress.offsets.len()) {
        "given more partitions"
    } else {
        return Ok(());
    };
    Err(Error::permanent(format!(
        "topic {} has been {change} since the table was loaded from it. {RELOAD}",
        progress.topic
    )))
}

pub fn moved(old: &str, new: &str) -> Error {
    Error::permanent(format!(
        "its source has moved from topic {old} to topic {new}. {RELOAD}"
    ))
}

pub fn ends_too_early(topic: &str) -> String {
    format!("topic {topic} ends before the table's offsets. If that lasts: {RELOAD}")
}

pub fn check_retention(progress: &Progress, starts: &[i64]) -> Result<()> {
    match is_before(&progress.offsets, starts) {
        false => Ok(()),
        true => Err(Error::permanent(format!(
            "retention has removed events from topic {} that were never applied. Run \
             `rowtide resync` for the source. {RELOAD}",
            progress.topic
        ))),
    }
}

/// The error to stop with if a read finds offsets missing. There is one only if the table has been
/// behind for so long that compaction may have removed a delete and its tombstone.
pub fn on_hole(progress: &Progress, facts: TopicFacts) -> Option<Error> {
    let behind_for = (Utc::now() - progress.complete_at).to_std().ok()?;
    let has_begun = progress.offsets.iter().any(|offset| *offset > 0);
    (has_begun && behind_for > facts.tombstone_retention?).then(|| {
        Error::permanent(format!(
            "it was last complete at {}, longer ago than topic {} keeps deletes \
             (delete.retention.ms), and events that it never read are gone. {RELOAD}",
            progress.complete_at.format("%F %T UTC"),
            progress.topic
        ))
    })
}
