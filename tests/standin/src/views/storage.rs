//! The views that count rows and list commits.

use super::view::{Rows, Source, View};
use crate::context::Context;
use crate::error::Result;
use crate::storage::{Store, commits};

pub static VIEWS: [View; 2] = [
    View {
        name: "partitions",
        columns: "partition_id bigint, object_id int, index_id int, partition_number int, \
            hobt_id bigint, rows bigint?",
        source: Source::Versioned(|context| context.snapshot.log_end.0, partitions),
    },
    View {
        name: "dm_tran_commit_table",
        columns: "commit_ts bigint?, commit_time datetime?",
        source: Source::Stored(commit_table),
    },
];

/// The counts are of the stored rows, whatever a security policy hides.
fn partitions(context: &Context, store: &Store) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in context
        .visible_tables()
        .filter(|table| !table.hobts.is_empty())
    {
        for (at, partition) in context
            .catalog()
            .partitions
            .of(table.partitioning)
            .iter()
            .enumerate()
        {
            let count = store.scalar(
                &format!("SELECT count(*) {}", partition.rows(&table.stored())),
                &[],
            )?;
            for (&index, hobts) in &table.hobts {
                rows.push(row![
                    hobts[at],
                    table.id,
                    index,
                    at + 1,
                    hobts[at],
                    count.clone()
                ]);
            }
        }
    }
    Ok(rows)
}

/// Commits stay in memory until a checkpoint, and it takes a permission to see them there.
fn commit_table(context: &Context) -> String {
    commits::until(match context.rights.views_database_state() {
        true => context.snapshot.version,
        false => context.database.settings.lock().checkpointed_version,
    })
}
