//! The views that describe partitions, count rows and list commits.

use super::view::{Rows, Source, View};
use crate::catalog::partitions::{FIRST_FUNCTION, FIRST_SCHEME};
use crate::context::Context;
use crate::error::Result;
use crate::storage::{Store, commits};
use crate::types::variant;

pub static VIEWS: [View; 5] = [
    View {
        name: "partition_functions",
        columns: "name sysname, function_id int, fanout int, boundary_value_on_right bit, \
            create_date datetime, modify_date datetime",
        source: Source::Catalog(functions),
    },
    View {
        name: "partition_schemes",
        columns: "name sysname, data_space_id int, function_id int",
        source: Source::Catalog(schemes),
    },
    View {
        name: "partition_range_values",
        columns: "function_id int, boundary_id int, parameter_id int, value sql_variant?",
        source: Source::Catalog(range_values),
    },
    View {
        name: "partitions",
        columns: "partition_id bigint, object_id int, index_id int, partition_number int, \
            hobt_id bigint, rows bigint?",
        source: Source::Versioned(|context| context.snapshot.last_write.0, partitions),
    },
    View {
        name: "dm_tran_commit_table",
        columns: "commit_ts bigint?, commit_time datetime?",
        source: Source::Stored(commit_table),
    },
];

fn functions(context: &Context) -> Rows {
    let functions = context
        .catalog()
        .partitions
        .functions
        .iter()
        .zip(FIRST_FUNCTION..);
    functions
        .map(|(function, id)| {
            row![
                &function.name,
                id,
                function.boundaries.len() + 1,
                function.is_right,
                function.created,
                function.modified
            ]
        })
        .collect()
}

fn schemes(context: &Context) -> Rows {
    let schemes = context
        .catalog()
        .partitions
        .schemes
        .iter()
        .zip(FIRST_SCHEME..);
    schemes
        .map(|((name, function), id)| row![name, id, FIRST_FUNCTION + function])
        .collect()
}

fn range_values(context: &Context) -> Rows {
    let mut rows = Rows::new();
    for (function, id) in context
        .catalog()
        .partitions
        .functions
        .iter()
        .zip(FIRST_FUNCTION..)
    {
        for (&boundary, number) in function.boundaries.iter().zip(1..) {
            rows.push(row![
                id,
                number,
                1,
                variant::wrap(&boundary.into(), function.ty)
            ]);
        }
    }
    rows
}

/// The counts are of the stored rows, whatever a security policy hides.
fn partitions(context: &Context, store: &Store) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in context
        .visible_tables()
        .filter(|table| !table.hobts.is_empty())
    {
        let count = |partitioning| {
            let partitions = context.catalog().partitions.of(partitioning).into_iter();
            let counts = partitions.map(|partition| {
                store.scalar(
                    &format!("SELECT count(*) {}", partition.rows(&table.stored())),
                    &[],
                )
            });
            counts.collect::<Result<Vec<_>>>()
        };
        let aligned = count(table.partitioning)?;
        for (&index, hobts) in &table.hobts {
            let counts = match table.partitioning_of(index) {
                same if same == table.partitioning => aligned.clone(),
                other => count(other)?,
            };
            for ((&hobt, count), number) in hobts.iter().zip(counts).zip(1..) {
                rows.push(row![hobt, table.id, index, number, hobt, count]);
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
