//! Checks that the loader can continue from a table's stored offsets.
//!
//! Invariant: a read continues from stored offsets only in the topic that they came from, and only
//! if Kafka has removed no event that the table still needs. Each function here returns the cause
//! if it cannot.

use chrono::Utc;
use rowtide_core::topic::TopicFacts;
use rowtide_core::warehouse::Progress;

use super::coverage::is_before;

pub fn other_topic(progress: &Progress, id: Option<&str>, facts: TopicFacts) -> Option<String> {
    let ids = progress.topic_id.as_deref().zip(id);
    let change = if ids.is_some_and(|(known, id)| known != id) {
        "made anew"
    } else if ![0, facts.partitions as usize].contains(&progress.offsets.len()) {
        "given more partitions"
    } else {
        return None;
    };
    let topic = &progress.topic;
    Some(format!(
        "topic {topic} has been {change} since the table was loaded from it"
    ))
}

pub fn ends_too_early(progress: &Progress, ends: &[i64]) -> Option<String> {
    is_before(ends, &progress.offsets)
        .then(|| format!("topic {} ends before the table's offsets", progress.topic))
}

pub fn lost_to_retention(progress: &Progress, starts: &[i64]) -> Option<String> {
    is_before(&progress.offsets, starts).then(|| {
        let topic = &progress.topic;
        format!("retention has removed events from topic {topic} that were never applied")
    })
}

/// The cause if a read finds offsets missing. There is one only if the table has been behind for so
/// long that compaction may have removed a delete and its tombstone.
pub fn on_hole(progress: &Progress, facts: TopicFacts) -> Option<String> {
    let behind_for = (Utc::now() - progress.complete_at).to_std().ok()?;
    let has_begun = progress.offsets.iter().any(|offset| *offset > 0);
    (has_begun && behind_for > facts.tombstone_retention?).then(|| {
        format!(
            "it was last complete at {}, longer ago than topic {} keeps deletes \
             (delete.retention.ms), and events that it never read are gone",
            progress.complete_at.format("%F %T UTC"),
            progress.topic
        )
    })
}
