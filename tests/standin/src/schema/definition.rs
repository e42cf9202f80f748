//! Carries out one DDL statement.

use super::{Editor, alter, modules, partitions, row_security, storage, switch, tables, transfer};
use crate::catalog::Alias;
use crate::error::Result;
use crate::syntax::ast::{ColumnDefinition, Definition, Name, StorageChange};

pub fn define(editor: &mut Editor, definition: &Definition, text: &str) -> Result<()> {
    match definition {
        Definition::CreateSchema(name) => {
            editor.require("ALTER", &[])?;
            editor.catalog().add_schema(name).map(drop)
        }
        Definition::CreateType(name, base) => create_type(editor, name, base),
        Definition::CreateTable(name, elements) => tables::create_table(editor, name, elements),
        Definition::AlterTable(name, alteration) => {
            alter::alter_table(editor, name, alteration, text)
        }
        Definition::DropTables { names, if_exists } => names
            .iter()
            .try_for_each(|name| tables::drop_table(editor, name, *if_exists)),
        Definition::Truncate(name) => tables::truncate(editor, name),
        Definition::CreateIndex(name, index) => {
            let mut table = editor.alterable(name, 1088)?;
            tables::add_index(editor, &mut table, index)?;
            editor.replace(table);
            Ok(())
        }
        Definition::DropIndex { table, name } => {
            let mut table = editor.alterable(table, 3701)?;
            tables::drop_index(editor, &mut table, name, false)?;
            editor.replace(table);
            Ok(())
        }
        Definition::Transfer { table, schema } => transfer::transfer(editor, table, schema),
        Definition::Storage(change) => change_storage(editor, change),
        Definition::RowSecurity(change) => row_security::change(editor, change),
        Definition::CreateView(name, query) => modules::create_view(editor, name, query),
        Definition::CreateTrigger(trigger) => modules::create_trigger(editor, trigger),
        Definition::DropModule {
            name,
            kind,
            if_exists,
        } => modules::drop_module(editor, name, kind, *if_exists),
    }
}

fn change_storage(editor: &mut Editor, change: &StorageChange) -> Result<()> {
    match change {
        StorageChange::CreateFunction {
            name,
            declaration,
            is_right,
            boundaries,
        } => partitions::create_function(editor, name, declaration, *is_right, boundaries),
        StorageChange::CreateScheme { name, function } => {
            partitions::create_scheme(editor, name, function)
        }
        StorageChange::PrepareScheme(name) => partitions::scheme_named(editor, name).map(drop),
        StorageChange::MoveBoundary {
            function,
            splits,
            boundary,
        } => partitions::move_boundary(editor, function, *splits, boundary),
        StorageChange::Switch { from, to } => switch::switch(editor, from, to),
        StorageChange::RebuildTable(name) => storage::rebuild_table(editor, name),
        StorageChange::MaintainIndex {
            table,
            index,
            rebuilds,
        } => storage::maintain_index(editor, table, index.as_deref(), *rebuilds),
    }
}

fn create_type(editor: &mut Editor, name: &Name, base: &ColumnDefinition) -> Result<()> {
    let (schema, collation) = (editor.schema_for(name)?, editor.context.collation());
    let ty = crate::types::Type::declared(&base.declaration, 1, collation)?;
    let aliases = &mut editor.catalog().aliases;
    if aliases
        .iter()
        .any(|alias| alias.schema == schema && collation.same_name(&alias.name, name.object()))
    {
        bail!(
            219,
            "The type '{name}' already exists, or you do not have permission to create it."
        );
    }
    let id = tables::FIRST_ALIAS + aliases.len() as i64;
    aliases.push(Alias {
        id,
        schema,
        name: name.object().into(),
        ty,
        nullable: base.nullable.unwrap_or(true),
    });
    Ok(())
}
