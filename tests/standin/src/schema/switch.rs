//! ALTER TABLE SWITCH, which hands a partition's storage to another table. Capture sees neither
//! the rows nor the statement.

use super::Editor;
use crate::catalog::partitions::Partition;
use crate::catalog::{Column, Index, Table};
use crate::error::Result;
use crate::storage::layout::joined;
use crate::syntax::ast::SwitchSide;
use crate::types::{Payload, Type};

const FAILED: &str = "ALTER TABLE SWITCH statement failed.";

struct Side {
    table: Table,
    /// From 0.
    at: usize,
    partition: Partition,
}

impl Side {
    /// The source and the target each have their own numbers for the same refusal.
    fn new(editor: &Editor, side: &SwitchSide, missing: u32, forbidden: u32) -> Result<Self> {
        let (table, catalog) = (
            editor.alterable(&side.table, missing)?,
            editor.context.catalog(),
        );
        let name = &table.name;
        if side.table.is_temporary() {
            unsupported!("switching a temporary table");
        }
        if catalog.foreign_keys().any(|(_, key)| key.joins(table.id)) {
            unsupported!("switching a table that takes part in a foreign key");
        }
        if table.tracking.is_some() {
            bail!(4900, "{FAILED} Table '{name}' has change tracking enabled.");
        }
        let number = match (table.partitioning, &side.partition) {
            (None, _) => 1,
            (_, None) => bail!(
                4911,
                "{FAILED} Table '{name}' is partitioned, and needs a partition number."
            ),
            _ if catalog
                .instances_of(table.id)
                .any(|instance| !instance.allows_switch) =>
            {
                bail!(
                    forbidden,
                    "{FAILED} Table '{name}' is partitioned and captured, without @allow_partition_switch."
                )
            }
            (_, Some(number)) => editor.integer(number, Type::Int)?,
        };
        let mut partitions = catalog
            .partitions
            .of(table.partitioning)
            .into_iter()
            .enumerate();
        let Some((at, partition)) = partitions.find(|&(at, _)| at as i64 + 1 == number) else {
            bail!(4950, "{FAILED} Table '{name}' has no partition {number}.");
        };
        Ok(Self {
            table,
            at,
            partition,
        })
    }

    fn rows(&self) -> String {
        self.partition.rows(&self.table.stored())
    }

    fn columns(&self) -> String {
        joined(self.table.columns.iter().map(Column::stored))
    }

    fn partitioning_position(&self) -> Option<usize> {
        self.table.position_of_id(self.table.partitioning?.column)
    }

    fn hobt(&mut self, index: i32) -> &mut i64 {
        &mut self
            .table
            .hobts
            .get_mut(&index)
            .expect("an index has storage")[self.at]
    }
}

pub(super) fn switch(editor: &mut Editor, from: &SwitchSide, to: &SwitchSide) -> Result<()> {
    let (mut source, mut target) = (
        Side::new(editor, from, 4902, 22843)?,
        Side::new(editor, to, 1088, 22842)?,
    );
    if source.table.id == target.table.id {
        bail!(
            4955,
            "{FAILED} The source and the target are the same table."
        );
    }
    if !editor
        .store
        .scalar(&format!("SELECT 1 {} LIMIT 1", target.rows()), &[])?
        .is_null()
    {
        let number = target.table.partitioning.map_or(4905, |_| 4904);
        bail!(
            number,
            "{FAILED} The target in '{}' must be empty.",
            target.table.name
        );
    }
    compare_columns(editor, &source.table, &target.table)?;
    compare_ranges(&source, &target)?;
    for (from, to) in paired_indexes(&source.table, &target.table)? {
        std::mem::swap(source.hobt(from), target.hobt(to));
    }
    editor.store.run(&format!(
        "INSERT INTO {} ({}) SELECT {} {rows}; DELETE {rows}",
        target.table.stored(),
        target.columns(),
        source.columns(),
        rows = source.rows()
    ))?;
    editor.replace(source.table);
    editor.replace(target.table);
    Ok(())
}

fn compare_columns(editor: &Editor, source: &Table, target: &Table) -> Result<()> {
    if source.columns.len() != target.columns.len() {
        bail!(
            4943,
            "{FAILED} The tables have different numbers of columns."
        );
    }
    let collation = editor.context.collation();
    for (a, b) in source.columns.iter().zip(&target.columns) {
        let checks = [
            (4942, "name", collation.same_name(&a.name, &b.name)),
            (
                4944,
                "data type",
                a.ty.collated(collation) == b.ty.collated(collation),
            ),
            (4945, "collation", a.ty == b.ty),
            (4985, "nullability", a.nullable == b.nullable),
            (4966, "formula", a.computed == b.computed),
        ];
        if let Some((number, what, _)) = checks.into_iter().find(|(.., is_same)| !is_same) {
            bail!(
                number,
                "{FAILED} Column '{}' has another {what} in table '{}'.",
                a.name,
                target.name
            );
        }
    }
    Ok(())
}

/// The server goes by definitions and never by rows. Without a CHECK constraint, then, a plain
/// table may hold any value.
fn compare_ranges(source: &Side, target: &Side) -> Result<()> {
    let (given, allowed) = (&source.partition.values, &target.partition.values);
    let fits = allowed.contains(given.start()) && allowed.contains(given.end());
    match (
        source.partitioning_position(),
        target.partitioning_position(),
    ) {
        (Some(a), Some(b)) if a != b => bail!(
            4953,
            "{FAILED} The tables are partitioned by different columns."
        ),
        _ if fits => Ok(()),
        (from, _) => bail!(
            from.map_or(4982, |_| 4973),
            "{FAILED} The source allows values outside the target partition."
        ),
    }
}

/// For each of the target's indexes, the id of its like in the source and its own id.
fn paired_indexes(source: &Table, target: &Table) -> Result<Vec<(i32, i32)>> {
    for table in [source, target] {
        if table
            .indexes
            .iter()
            .any(|index| index.partitioning != table.partitioning)
        {
            bail!(
                7733,
                "{FAILED} An index of '{}' is not aligned with the table.",
                table.name
            );
        }
    }
    if source.base_index() != target.base_index() {
        bail!(
            4913,
            "{FAILED} Only one of the tables has a clustered index."
        );
    }
    let shape = |table: &Table, index: &Index| {
        let keys: Vec<_> = index
            .keys
            .iter()
            .map(|&(id, descends)| (table.position_of_id(id), descends))
            .collect();
        (index.id == 1, index.is_unique(), keys)
    };
    let mut pairs = Vec::from_iter((target.base_index() == 0).then_some((0, 0)));
    for index in &target.indexes {
        let Some(like) = source
            .indexes
            .iter()
            .find(|like| shape(source, like) == shape(target, index))
        else {
            bail!(
                4947,
                "{FAILED} Table '{}' has no index like '{}'.",
                source.name,
                index.name
            );
        };
        pairs.push((like.id, index.id));
    }
    Ok(pairs)
}
