//! CDC's metadata tables, and the views that report on its job.

use super::view::{Rows, Source, View};
use crate::context::Context;
use crate::error::Result;
use crate::storage::Store;
use crate::storage::job::Scan;
use crate::types::Value;

const NULL: Value = Value::Null;

/// The tables of the schema `cdc` whose rows come from the catalog.
pub static TABLES: [View; 5] = [
    View {
        name: "change_tables",
        columns: "object_id int, version int?, source_object_id int?, capture_instance sysname, \
            start_lsn binary(10)?, end_lsn binary(10)?, supports_net_changes bit?, \
            has_drop_pending bit?, role_name sysname?, index_name sysname?, \
            filegroup_name sysname?, create_date datetime?, partition_switch bit",
        source: Source::Versioned(started_instances, change_tables),
    },
    View {
        name: "captured_columns",
        columns: "object_id int, column_name sysname, column_id int?, column_type sysname, \
            column_ordinal int, is_computed bit?, masking_function nvarchar(4000)?",
        source: Source::Catalog(captured_columns),
    },
    View {
        name: "index_columns",
        columns: "object_id int, column_name sysname, index_ordinal tinyint, column_id int",
        source: Source::Catalog(index_columns),
    },
    View {
        name: "ddl_history",
        columns: "source_object_id int?, object_id int, required_column_update bit?, \
            ddl_command nvarchar(max)?, ddl_lsn binary(10), ddl_time datetime?",
        source: Source::Live(ddl_history),
    },
    // Only Azure SQL Database has this one. Other servers keep their jobs in msdb.
    View {
        name: "cdc_jobs",
        columns: "job_type nvarchar(20), retention bigint?",
        source: Source::Live(|context, _| {
            let retention = context.database.job.lock().settings.retention_minutes;
            Ok(vec![row!["capture", 0], row!["cleanup", retention]])
        }),
    },
];

pub static VIEWS: [View; 2] = [
    View {
        name: "dm_cdc_log_scan_sessions",
        columns: "session_id int?, start_time datetime?, end_time datetime?, duration int?, \
            scan_phase nvarchar(200)?, error_count int?, start_lsn nvarchar(24)?, \
            current_lsn nvarchar(24)?, end_lsn nvarchar(24)?, tran_count bigint?, \
            last_commit_lsn nvarchar(24)?, last_commit_time datetime?, log_record_count bigint?, \
            schema_change_count int?, command_count bigint?, first_begin_cdc_lsn nvarchar(24)?, \
            last_commit_cdc_lsn nvarchar(24)?, last_commit_cdc_time datetime?, latency int?, \
            empty_scan_count int?, failed_sessions_count int?",
        source: Source::Live(scan_sessions),
    },
    View {
        name: "dm_cdc_errors",
        columns: "session_id int?, phase_number int?, entry_time datetime?, error_number int?, \
            error_severity int?, error_state int?, error_message nvarchar(1025)?, \
            start_lsn nvarchar(24)?, begin_lsn nvarchar(24)?, sequence_value nvarchar(24)?",
        source: Source::Live(|context, _| require_database_state(context).map(|()| Rows::new())),
    },
];

/// A function, which here describes the current database only.
pub static LOG_STATS: View = View {
    name: "dm_db_log_stats",
    columns: "database_id int?, log_end_lsn nvarchar(24)?",
    source: Source::Live(|context, _| {
        require_database_state(context)?;
        Ok(vec![row![
            context.server.release().db_id(context.database.id),
            context.snapshot.log_end.to_text()
        ]])
    }),
};

fn require_database_state(context: &Context) -> Result<()> {
    if !context.rights.views_database_state() {
        bail!(
            297,
            "The user does not have permission to perform this action."
        );
    }
    Ok(())
}

fn started_instances(context: &Context) -> u128 {
    let instances = context.catalog().instances.values();
    instances
        .filter(|instance| instance.has_started(context.snapshot.captured))
        .count() as u128
}

fn change_tables(context: &Context, _: &Store) -> Result<Rows> {
    let rows = context.catalog().instances.values().map(|instance| {
        let (start, role, index) = (
            instance.visible_start(context.snapshot.captured),
            instance.role.as_ref(),
            instance.index.as_ref(),
        );
        row![
            instance.change_table,
            0,
            instance.source,
            &instance.name,
            start,
            NULL,
            instance.supports_net,
            NULL,
            role,
            index,
            NULL,
            instance.created,
            instance.allows_switch
        ]
    });
    Ok(rows.collect())
}

fn captured_columns(context: &Context) -> Rows {
    let mut rows = Rows::new();
    for instance in context.catalog().instances.values() {
        for (at, column) in context
            .catalog()
            .captured_columns(instance)
            .iter()
            .enumerate()
        {
            rows.push(row![
                instance.change_table,
                &column.name,
                instance.captured[at],
                column.ty.name(),
                at + 1,
                instance.computed.contains(&at),
                column.is_masked.then_some("default()")
            ]);
        }
    }
    rows
}

fn index_columns(context: &Context) -> Rows {
    let mut rows = Rows::new();
    for instance in context.catalog().instances.values() {
        let columns = context.catalog().captured_columns(instance);
        for (&at, ordinal) in instance.key.iter().zip(1..) {
            rows.push(row![
                instance.change_table,
                &columns[at].name,
                ordinal,
                instance.captured[at]
            ]);
        }
    }
    rows
}

fn ddl_history(context: &Context, _: &Store) -> Result<Rows> {
    let mut rows = Rows::new();
    for instance in context.catalog().instances.values() {
        for event in instance.history_until(context.captured()) {
            rows.push(row![
                instance.source,
                instance.change_table,
                event.changed_column_type,
                &event.command,
                event.lsn,
                event.time
            ]);
        }
    }
    Ok(rows)
}

fn scan_sessions(context: &Context, _: &Store) -> Result<Rows> {
    require_database_state(context)?;
    let scans = context.database.job.lock().scans.clone();
    let total = scans.iter().cloned().reduce(|total, scan| Scan {
        started: total.started,
        transactions: total.transactions + scan.transactions,
        empty_scans: total.empty_scans + scan.empty_scans,
        ..scan
    });
    let rows = total
        .map(|total| Scan { id: 0, ..total })
        .into_iter()
        .chain(scans)
        .map(|scan| {
            // The server's text ends in a NUL.
            let (lsn, count) = (scan.reached.to_text() + "\0", scan.transactions);
            let phase = if scan.id == 0 { "Aggregate" } else { "Done" };
            [
                row![
                    scan.id,
                    scan.started,
                    scan.ended,
                    0,
                    phase,
                    0,
                    &lsn,
                    &lsn,
                    &lsn,
                    count
                ],
                row![
                    &lsn,
                    scan.ended,
                    count,
                    0,
                    count,
                    &lsn,
                    &lsn,
                    scan.ended,
                    0,
                    scan.empty_scans,
                    0
                ],
            ]
            .concat()
        });
    Ok(rows.collect())
}
