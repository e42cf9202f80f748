//! Adding foreign keys, and checking rows against them.

use super::{Editor, modules};
use crate::catalog::module::{Body, ForeignKey};
use crate::catalog::{Catalog, Column, Index, Table, TableKind};
use crate::error::Result;
use crate::storage::Store;
use crate::storage::stage::{DELETE, Plan};
use crate::syntax::ast::{ForeignKeyDefinition, OnDelete};
use crate::types::Payload;

pub(super) fn add(
    editor: &mut Editor,
    table: &Table,
    definition: &ForeignKeyDefinition,
) -> Result<()> {
    let (name, context) = (&definition.name, editor.context.clone());
    let referenced = context
        .table(&definition.referenced)
        .map_err(|error| match error.number {
            208 => error!(
                1767,
                "Foreign key '{name}' references invalid table '{}'.", definition.referenced
            ),
            _ => error,
        })?;
    if table.kind != TableKind::User || referenced.kind != TableKind::User {
        unsupported!("a foreign key between anything but user tables");
    }
    context.require("REFERENCES", &referenced)?;
    if definition.columns.len() != definition.keys.len() {
        bail!(
            8139,
            "Number of referencing columns in foreign key differs from number of referenced columns, table '{}'.",
            table.name
        );
    }
    let mut pairs = Vec::new();
    for (column, key) in definition.columns.iter().zip(&definition.keys) {
        let find = |table: &Table, column: &str, number| match table
            .position(column, context.collation())
        {
            Ok(at) => Ok(table.columns[at].clone()),
            Err(_) => bail!(
                number,
                "Foreign key '{name}' references invalid column '{column}' in table '{}'.",
                table.name
            ),
        };
        let (column, key) = (find(table, column, 1769)?, find(&referenced, key, 1770)?);
        check_pair(definition, &column, &key)?;
        pairs.push((column.id, key.id));
    }
    let fits = |index: &&Index| {
        index.is_unique()
            && index.not_null.is_none()
            && index
                .keys
                .iter()
                .map(|(id, _)| id)
                .eq(pairs.iter().map(|(_, id)| id))
    };
    let Some(index) = referenced.indexes.iter().find(fits) else {
        bail!(
            1776,
            "There are no primary or candidate keys in the referenced table '{}' that match the referencing column list in the foreign key '{name}'.",
            referenced.name
        );
    };
    let key = ForeignKey {
        table: table.id,
        referenced: referenced.id,
        index: index.id,
        pairs,
        on_delete: definition.on_delete,
    };
    check_action(context.catalog(), name, &key)?;
    check_rows(editor.store, context.catalog(), name, &key)?;
    modules::add(editor, table.schema, name, |_| Body::ForeignKey(key))
}

fn check_pair(definition: &ForeignKeyDefinition, column: &Column, key: &Column) -> Result<()> {
    let (number, difference) = if column.ty.name() != key.ty.name() {
        (1778, "data type")
    } else if column.ty.collation() != key.ty.collation() {
        (1757, "collation")
    } else if column.ty != key.ty {
        (1753, "length or scale")
    } else if !column.is_writable() || !key.is_writable() {
        unsupported!("a foreign key on a computed or rowversion column")
    } else if definition.on_delete == OnDelete::SetNull && !column.nullable {
        bail!(
            1761,
            "Cannot create the foreign key \"{}\" with the SET NULL referential action, because one or more referencing columns are not nullable.",
            definition.name
        )
    } else {
        return Ok(());
    };
    bail!(
        number,
        "Column '{}' is not the same {difference} as referencing column '{}' in foreign key '{}'.",
        key.name,
        column.name,
        definition.name
    )
}

fn check_action(catalog: &Catalog, name: &str, key: &ForeignKey) -> Result<()> {
    if !key.acts() {
        return Ok(());
    }
    if key.table == key.referenced {
        bail!(
            1785,
            "Introducing FOREIGN KEY constraint '{name}' may cause cycles or multiple cascade paths."
        );
    }
    if catalog
        .triggers_on(key.table)
        .any(|trigger| trigger.replaces_action_of(key))
    {
        bail!(
            1787,
            "Cannot define foreign key constraint '{name}' with cascaded DELETE or UPDATE because the table has an INSTEAD OF DELETE or UPDATE TRIGGER defined on it."
        );
    }
    // Only such a key could close a cycle or a second path.
    if catalog
        .foreign_keys()
        .any(|(_, other)| other.acts() && other.joins(key.table))
    {
        unsupported!("an ON DELETE action on a table that already takes part in one");
    }
    Ok(())
}

fn check_rows(store: &Store, catalog: &Catalog, name: &str, key: &ForeignKey) -> Result<()> {
    let (table, referenced) = (
        &catalog.tables[&key.table],
        &catalog.tables[&key.referenced],
    );
    let (mut given, mut matches) = (String::new(), String::from("1"));
    for &(own, other) in &key.pairs {
        let column = &table.columns[table.position_of_id(own).expect("a key keeps its columns")];
        given += &format!("child.c{own} IS NOT NULL AND ");
        matches += &format!(
            " AND parent.c{other}{} = child.c{own}",
            column.ty.sqlite_collation()
        );
    }
    let orphan = format!(
        "SELECT 1 FROM {} AS child WHERE {given} NOT EXISTS (SELECT 1 FROM {} AS parent WHERE {matches}) LIMIT 1",
        table.stored(),
        referenced.stored()
    );
    if !store.scalar(&orphan, &[])?.is_null() {
        bail!(
            547,
            "The statement conflicted with the FOREIGN KEY constraint \"{name}\"."
        );
    }
    Ok(())
}

/// Checks every key of a table that a statement has just written.
pub fn check_foreign_keys(store: &Store, catalog: &Catalog, plan: &Plan) -> Result<()> {
    let table = &plan.table;
    for (module, key) in catalog
        .foreign_keys()
        .filter(|(_, key)| key.joins(table.id))
    {
        if key.acts() && key.referenced == table.id && plan.actions.contains(&DELETE) {
            unsupported!("the ON DELETE action of the foreign key '{}'", module.name);
        }
        check_rows(store, catalog, &module.name, key)?;
    }
    Ok(())
}
