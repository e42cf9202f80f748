//! Whether a table's offsets still mean what they did.
//!
//! Invariant: a read goes on from stored offsets only in the very topic that they came from, and
//! only if nothing that the table lacks has been removed from it.

use chrono::Utc;
use rowtide_core::topic::TopicFacts;
use rowtide_core::warehouse::Progress;
use rowtide_core::{Error, Result};

const RELOAD: &str = "Reload the table, as docs/warehouse.md describes";

/// Whether any partition's offset is before its mark.
pub fn is_short(offsets: &[i64], marks: &[i64]) -> bool {
    offsets
        .iter()
        .zip(marks)
        .any(|(offset, mark)| offset < mark)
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

pub fn cut_short(topic: &str) -> String {
    format!("topic {topic} ends before the table's offsets. If that lasts: {RELOAD}")
}

pub fn check_retention(progress: &Progress, starts: &[i64]) -> Result<()> {
    match is_short(&progress.offsets, starts) {
        false => Ok(()),
        true => Err(Error::permanent(format!(
            "retention has removed events from topic {} that were never applied. Run \
             `rowtide resync` for the source. {RELOAD}",
            progress.topic
        ))),
    }
}

/// What a hole in the topic means, if the table has been behind for long enough to miss a delete.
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
