//! Writes a staged statement into change tables and Change Tracking's side table.
//!
//! It runs before the stage is applied, while `old` rows can still be joined to their `new` ones.
//! Each staged row has two slots in its transaction's order. All deletes and in-place updates take
//! the first, and all inserts the second, so `SET id = id + 1` never holds a key twice.

use super::Snapshot;
use super::layout::{self, joined, literal};
use super::stage::{self, DELETE, INSERT, Stage, UPDATE};
use crate::catalog::{Column, Instance};
use crate::error::Result;
use crate::types::{Lsn, Payload, Size, Type, Value};

const BEFORE_UPDATE: i64 = 3;

/// What a transaction has recorded so far.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    slots: i64,
    /// It needs a row in the time mapping.
    pub is_captured: bool,
    /// It takes a Change Tracking version.
    pub is_tracked: bool,
}

struct Recorder<'a> {
    stage: &'a Stage<'a>,
    snapshot: &'a Snapshot,
    first_slot: String,
    second_slot: String,
}

impl Recorded {
    pub fn add(&mut self, stage: &Stage, snapshot: &Snapshot) -> Result<()> {
        let table = &stage.plan.table;
        let instances: Vec<_> = snapshot.catalog.instances_of(table.id).collect();
        if stage.count == 0 || (instances.is_empty() && table.tracking.is_none()) {
            return Ok(());
        }
        let second = self.slots
            + if stage.plan.actions == [INSERT] {
                0
            } else {
                stage.count
            };
        let recorder = Recorder {
            stage,
            snapshot,
            first_slot: format!("({} + new.rowid)", self.slots),
            second_slot: format!("({second} + new.rowid)"),
        };
        self.slots = second + stage.count;
        if Lsn(snapshot.log_end.0 + self.slots as u128) >= snapshot.log_end.next_commit() {
            unsupported!("a transaction of more than 33 million changes");
        }
        for (number, instance) in instances.iter().enumerate() {
            self.is_captured |= recorder.capture(instance, number + 1)? > 0;
        }
        if let Some(tracking) = table.tracking {
            recorder.track(tracking.tracks_columns)?;
            self.is_tracked = true;
        }
        Ok(())
    }
}

fn old(column: &Column) -> String {
    format!("old.{}", column.stored())
}

fn new(column: &Column) -> String {
    format!("new.{}", stage::column(column))
}

fn differs(column: &Column) -> String {
    format!("({} IS NOT {})", old(column), new(column))
}

/// A list, since a function takes fewer arguments than a table may have columns.
fn any_differs<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    format!(
        "(1 IN ({}))",
        joined(columns.into_iter().map(differs).chain(["0".into()]))
    )
}

/// An update mask from one 0 or 1 for each captured column.
fn update_mask(bits: &[String]) -> String {
    let byte = |bits: &[String]| {
        bits.iter()
            .enumerate()
            .map(|(at, bit)| format!("{bit} * {}", 1 << at))
            .collect::<Vec<_>>()
            .join(" + ")
    };
    format!(
        "unhex(printf('{}', {}))",
        "%02X".repeat(bits.len().div_ceil(8)),
        joined(bits.chunks(8).rev().map(byte))
    )
}

impl Recorder<'_> {
    /// Adds a row to `target` for each staged row of `action` that passes `filter`.
    fn write(&self, target: &str, action: i64, filter: &str, values: &str) -> Result<i64> {
        if !self.stage.can(action) {
            return Ok(0);
        }
        let old_rows = if action == INSERT {
            String::new()
        } else {
            format!(
                "CROSS JOIN {} AS old ON old.rowid = new.old_id",
                self.stage.plan.table.stored()
            )
        };
        let (store, stage) = (self.stage.store, &self.stage.name);
        store.run(&format!("INSERT INTO {target} SELECT {values} FROM {stage} AS new {old_rows} WHERE new.action = {action} AND {filter} ORDER BY new.rowid"))?;
        Ok(store.scalar("SELECT changes()", &[])?.int())
    }

    /// `stride` makes the command ids of a table's two instances differ.
    fn capture(&self, instance: &Instance, stride: usize) -> Result<i64> {
        let (table, log_end) = (&self.stage.plan.table, self.snapshot.log_end);
        let target = self.snapshot.catalog.tables[&instance.change_table].stored();
        // Dropped and computed columns are always NULL.
        let captured: Vec<_> = instance
            .captured
            .iter()
            .map(|&id| {
                table
                    .columns
                    .iter()
                    .find(|column| column.id == id && column.computed.is_none())
            })
            .collect();
        let every_column = update_mask(&vec!["1".into(); captured.len()]);
        let changed_columns = update_mask(
            &captured
                .iter()
                .map(|column| column.map_or("0".into(), differs))
                .collect::<Vec<_>>(),
        );
        let write = |action, filter: &str, operation, command: &str, sequence: &str| {
            let value = |column: &Column| match (operation, column.ty.size()) {
                (INSERT | UPDATE, _) => new(column),
                _ if column.has_unwritten_rows => format!(
                    "iif(old.{}, NULL, {})",
                    column.unwritten_mark(),
                    old(column)
                ),
                (_, Some(Size::Legacy)) => "NULL".into(),
                (BEFORE_UPDATE, Some(Size::Max)) => {
                    format!("CASE WHEN {} THEN {} END", differs(column), old(column))
                }
                _ => old(column),
            };
            let values = joined(captured.iter().map(|column| {
                column.map_or("NULL".into(), |column| {
                    self.as_captured(column, value(column))
                })
            }));
            let mask = if operation <= INSERT {
                &every_column
            } else {
                &changed_columns
            };
            let (commit, sequence) = (
                literal(log_end.next_commit()),
                format!("unhex(printf('%020X', {} + {sequence}))", log_end.0),
            );
            self.write(&target, action, filter, &format!("{commit}, NULL, {sequence}, {operation}, {mask}, {values}, {command} * {stride}"))
        };
        let (first, second) = (&self.first_slot, &self.second_slot);
        // A change to a unique or clustered key is logged as a delete and an insert.
        let indexed = table
            .indexes
            .iter()
            .filter(|index| index.is_unique() || index.id == 1)
            .flat_map(|index| table.key_positions(index));
        let is_split = any_differs(indexed.map(|at| &table.columns[at]));
        let is_in_place = format!(
            "NOT {is_split} AND {}",
            any_differs(captured.iter().flatten().copied())
        );
        let key_moves = any_differs(instance.key.iter().filter_map(|&at| captured[at]));
        let reinserted = if self.stage.count == 1 {
            first.clone()
        } else {
            format!("iif({key_moves}, {second}, {first})")
        };
        Ok(write(DELETE, "1", DELETE, first, first)?
            + write(UPDATE, &is_split, DELETE, first, first)?
            + write(UPDATE, &is_in_place, BEFORE_UPDATE, first, first)?
            + write(UPDATE, &is_in_place, UPDATE, first, first)?
            + write(UPDATE, &is_split, INSERT, second, &reinserted)?
            + write(INSERT, "1", INSERT, second, second)?)
    }

    /// Capture carries varchar through the database's code page, which may lack its characters.
    fn as_captured(&self, column: &Column, value: String) -> String {
        let database = self.snapshot.catalog.collation;
        match column.ty {
            Type::Text(text)
                if !text.unicode && text.collation.code_page() != database.code_page() =>
            {
                format!("through_code_page({value}, '{}')", database.name())
            }
            _ => value,
        }
    }

    fn track(&self, tracks_columns: bool) -> Result<()> {
        let (table, assigned) = (&self.stage.plan.table, &self.stage.plan.assigned);
        let (target, key) = (layout::side_table(table), table.primary_key_columns());
        let is_key = |column: &Column| key.iter().any(|part| part.id == column.id);
        let names_key = key.iter().any(|column| assigned.contains(&column.id));
        let names_all = table
            .columns
            .iter()
            .all(|column| is_key(column) || !column.is_writable() || assigned.contains(&column.id));
        let ids = [0]
            .iter()
            .chain(assigned)
            .flat_map(|id| id.to_le_bytes())
            .collect();
        let mask = literal(if tracks_columns && !names_key && !names_all {
            Value::Blob(ids)
        } else {
            Value::Null
        });
        let key_moves = any_differs(key.iter().copied());
        let (old_key, new_key) = (
            joined(key.iter().copied().map(old)),
            joined(key.iter().copied().map(new)),
        );
        let (version, first, second) = (
            self.snapshot.version + 1,
            &self.first_slot,
            &self.second_slot,
        );
        let (deleted, inserted) = (
            format!("{version}, {first}, 'D', NULL, {old_key}"),
            format!("{version}, {second}, 'I', NULL, {new_key}"),
        );
        self.write(&target, DELETE, "1", &deleted)?;
        self.write(&target, UPDATE, &key_moves, &deleted)?;
        self.write(
            &target,
            UPDATE,
            &format!("NOT {key_moves}"),
            &format!("{version}, {first}, 'U', {mask}, {new_key}"),
        )?;
        self.write(&target, UPDATE, &key_moves, &inserted)?;
        self.write(&target, INSERT, "1", &inserted).map(drop)
    }
}
