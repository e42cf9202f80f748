//! Works out the counts in a statement's costs, and puts them in the journal.

use std::slice;

use super::state::Session;
use crate::compile::Footprint;
use crate::compile::cost::Count;
use crate::error::{Result, SqlError};
use crate::journal::Reads;
use crate::storage::Store;
use crate::types::{Payload, Value};

/// How many locks on one table a statement can hold before they escalate.
const ESCALATION_THRESHOLD: u64 = 5000;

/// `sent` is the number of rows in the statement's result, if it had one.
pub(super) fn charge(session: &Session, footprint: &Footprint, sent: Option<u64>) {
    let record = |objects: &[_], more| {
        session
            .server
            .journal
            .record_reads(objects, &session.state.application, more)
    };
    for cost in &footprint.costs {
        let output = sent
            .filter(|_| cost.is_result)
            .map_or_else(|| cost.output.clone(), Count::Known);
        let mut known: Vec<(&Count, u64)> = Vec::new();
        let mut rows_of = |count| match known.iter().find(|(other, _)| *other == count) {
            Some(&(_, rows)) => rows,
            None => {
                // A count fails where its statement does, and that error is the statement's to raise.
                let rows = evaluate(&session.store, count, &output).unwrap_or(0);
                known.push((count, rows));
                rows
            }
        };
        for (object, count) in &cost.examined {
            record(
                slice::from_ref(object),
                Reads {
                    examined: rows_of(count),
                    ..Reads::default()
                },
            );
        }
        if let Some(sort) = &cost.sort {
            let rows = rows_of(&sort.rows);
            record(
                &sort.objects,
                Reads {
                    largest_sort_grant: rows * sort.row_bytes,
                    ..Reads::default()
                },
            );
            if rows >= ESCALATION_THRESHOLD {
                record(
                    &cost.locked_in_sorts,
                    Reads {
                        lock_escalations: 1,
                        ..Reads::default()
                    },
                );
            }
        }
    }
}

fn evaluate(store: &Store, count: &Count, output: &Count) -> Result<u64> {
    match count {
        Count::Known(rows) => Ok(*rows),
        // With no query around it, it runs once.
        Count::PerOuterRow => Ok(1),
        Count::Output => evaluate(store, output, output),
        Count::Rows(rows) => Ok(store
            .scalar(&format!("SELECT count(*) FROM {rows}"), &[])?
            .int() as u64),
        Count::UntilFound { verdicts, wanted } => until_found(store, verdicts, *wanted),
    }
}

fn until_found(store: &Store, verdicts: &str, wanted: u64) -> Result<u64> {
    // Usually every row passes, which SQLite can tell far sooner than the loop below.
    let all_pass = format!(
        "SELECT iif(count(*) = total(passes), count(*), NULL) FROM ({verdicts} LIMIT {wanted})"
    );
    if let Value::Integer(rows) = store.scalar(&all_pass, &[])? {
        return Ok(rows as u64);
    }
    let (mut examined, mut found) = (0, 0);
    let outcome = store.query(verdicts, &[], |row| {
        examined += 1;
        found += u64::from(row[0] == Value::Integer(1));
        if found == wanted {
            Err(SqlError::cancelled())
        } else {
            Ok(())
        }
    });
    match outcome {
        Err(error) if !error.is_cancelled() => Err(error),
        _ => Ok(examined),
    }
}
