//! ALTER TABLE and renaming, and what they do to capture.

use super::Editor;
use crate::catalog::{Column, DdlEvent, Instance, Object, Table, TableKind, Tracking};
use crate::compile::Typed;
use crate::error::{Result, SqlError};
use crate::storage::layout;
use crate::syntax::ast::{Alteration, ColumnDefinition, Elements, Name};
use crate::types::convert::{self, Conversion};
use crate::types::{Size, Type};

fn depended_on(column: &Column) -> SqlError {
    error!(
        5074,
        "An index, constraint or computed column is dependent on column '{}'.", column.name
    )
}

impl Editor<'_> {
    pub(super) fn alter_table(
        &mut self,
        name: &Name,
        alteration: &Alteration,
        text: &str,
    ) -> Result<()> {
        let mut table = self.alterable(name, 4902)?;
        let mut retyped = Vec::new();
        match alteration {
            Alteration::Add(elements) => self.add_elements(&mut table, elements)?,
            Alteration::AlterColumn(definition) => {
                retyped = self.alter_column(&mut table, definition)?
            }
            Alteration::DropColumns(names) => names
                .iter()
                .try_for_each(|name| self.drop_column(&mut table, name))?,
            Alteration::DropConstraint(name) => self.drop_constraint(&mut table, name)?,
            Alteration::EnableTracking { columns } => self.enable_tracking(&mut table, *columns)?,
            Alteration::DisableTracking => match table.tracking.take() {
                Some(_) => layout::drop_side_table(self.store, &table)?,
                None => bail!(
                    4998,
                    "Change tracking is not enabled on table '{}'.",
                    table.name
                ),
            },
        }
        for instance in self.context.clone().catalog().instances_of(table.id) {
            let changed_column_type = retyped.contains(&instance.change_table);
            let event = DdlEvent {
                command: text.into(),
                changed_column_type,
                lsn: self.commit_lsn(),
                time: self.now,
            };
            self.catalog()
                .instance_mut(instance.change_table)
                .history
                .push(event);
            self.is_captured = true;
        }
        self.replace(table);
        Ok(())
    }

    /// Existing rows get their values without any change being recorded.
    fn add_elements(&self, table: &mut Table, elements: &Elements) -> Result<()> {
        let first = table.columns.len();
        self.add_columns(table, elements)?;
        for (column, definition) in table.columns[first..].iter().zip(&elements.columns) {
            self.store.run(&format!(
                "ALTER TABLE {} ADD {}",
                table.stored(),
                column.stored()
            ))?;
            let mut compiler = self.compiler();
            let is_supplied = column.default.is_some()
                || column.identity.is_some()
                || column.ty == Type::RowVersion;
            let value = match &column.computed {
                Some(formula) => compiler.over_columns(table, Column::stored, formula)?,
                None if column.nullable && !definition.fills_rows => continue,
                None if !is_supplied && self.has_rows(table, "1")? => {
                    bail!(
                        4901,
                        "Column '{}' cannot be added to non-empty table '{}' because it allows no nulls and has no default.",
                        column.name,
                        table.name
                    )
                }
                None => compiler.supplied_value(table, column)?,
            };
            self.store.run(&format!(
                "UPDATE {} SET {} = {value}",
                table.stored(),
                column.stored()
            ))?;
        }
        self.add_indexes(table, elements)
    }

    fn existing_column(&self, table: &Table, name: &str) -> Result<usize> {
        let at = table.position(name, self.context.collation());
        at.map_err(|_| {
            error!(
                4924,
                "ALTER TABLE failed because column '{name}' does not exist in table '{}'.",
                table.name
            )
        })
    }

    /// Whether a computed column needs the column at `at`.
    fn feeds_formula(&self, table: &Table, at: usize) -> bool {
        let mut without = table.clone();
        without.columns.remove(at);
        let mut formulas = without
            .columns
            .iter()
            .filter_map(|column| column.computed.as_ref());
        formulas.any(|formula| {
            self.compiler()
                .over_columns(&without, Column::stored, formula)
                .is_err()
        })
    }

    /// Gives the change tables that were converted with it.
    fn alter_column(
        &mut self,
        table: &mut Table,
        definition: &ColumnDefinition,
    ) -> Result<Vec<i32>> {
        let at = self.existing_column(table, &definition.name)?;
        let (old, new) = (table.columns[at].clone(), self.column(definition)?);
        if !old.is_writable() || !new.is_writable() {
            bail!(
                4928,
                "Cannot alter column '{}' because it is computed or a timestamp.",
                old.name
            );
        }
        let instances: Vec<_> = self
            .context
            .catalog()
            .instances_of(table.id)
            .cloned()
            .collect();
        let is_key = |instance: &Instance| {
            instance
                .key
                .iter()
                .any(|&at| instance.captured[at] == old.id)
        };
        let is_tracked_key =
            table.tracking.is_some() && table.primary_key().is_some_and(|key| key.uses(old.id));
        let only_lengthens = matches!((old.ty.size(), new.ty.size()), (Some(Size::Var(a)), Some(Size::Var(b))) if a <= b)
            && old.ty.name() == new.ty.name()
            && old.ty.collation() == new.ty.collation()
            && old.nullable == new.nullable;
        let is_indexed = table.indexes.iter().any(|index| index.uses(old.id));
        let has_default = old.default.is_some() && old.ty.name() != new.ty.name();
        if is_tracked_key
            || instances.iter().any(|instance| is_key(instance))
            || (is_indexed && !only_lengthens)
            || has_default
            || self.feeds_formula(table, at)
        {
            return Err(depended_on(&old));
        }
        if !new.nullable && self.has_rows(table, &format!("{} IS NULL", old.stored()))? {
            bail!(
                515,
                "Cannot insert the value NULL into column '{}', table '{}'; column does not allow nulls.",
                old.name,
                table.name
            );
        }
        self.convert_column(table, &old, new.ty)?;
        let mut retyped = Vec::new();
        for instance in instances.iter().filter(|_| old.ty != new.ty) {
            let Some(ordinal) = instance.captured.iter().position(|&id| id == old.id) else {
                continue;
            };
            let (change_table, at) = (
                &self.context.catalog().tables[&instance.change_table],
                Instance::FIRST_CAPTURED + ordinal,
            );
            self.convert_column(change_table, &change_table.columns[at], new.ty)?;
            let change_table = self.catalog().table_mut(instance.change_table);
            change_table.columns[at].ty = new.ty;
            change_table.revision += 1;
            retyped.push(instance.change_table);
        }
        table.columns[at] = Column {
            ty: new.ty,
            alias: new.alias,
            nullable: new.nullable,
            ..old
        };
        Ok(retyped)
    }

    fn convert_column(&self, table: &Table, column: &Column, to: Type) -> Result<()> {
        let mut compiler = self.compiler();
        let value = compiler.convert(
            Typed::column(column.stored(), column.ty, true),
            to,
            Conversion::Storing,
        )?;
        if convert::is_free(column.ty, to) {
            return Ok(());
        }
        self.store.run(&format!(
            "UPDATE {} SET {} = {value}",
            table.stored(),
            column.stored()
        ))
    }

    fn drop_column(&self, table: &mut Table, name: &str) -> Result<()> {
        let at = self.existing_column(table, name)?;
        let column = &table.columns[at];
        if column.default.is_some()
            || table.indexes.iter().any(|index| index.uses(column.id))
            || self.feeds_formula(table, at)
        {
            return Err(depended_on(column));
        }
        if table.columns.len() == 1 {
            bail!(
                4923,
                "'{name}' is the only data column in table '{}'.",
                table.name
            );
        }
        let column = table.columns.remove(at);
        self.store.run(&format!(
            "ALTER TABLE {} DROP COLUMN {}",
            table.stored(),
            column.stored()
        ))
    }

    fn drop_constraint(&self, table: &mut Table, name: &str) -> Result<()> {
        let is_named = |known: &String| self.context.collation().same_name(known, name);
        let Some(column) = table
            .columns
            .iter_mut()
            .find(|column| column.default_name.as_ref().is_some_and(is_named))
        else {
            return self.drop_index(table, name, true);
        };
        (column.default, column.default_name) = (None, None);
        Ok(())
    }

    fn enable_tracking(&self, table: &mut Table, tracks_columns: bool) -> Result<()> {
        let name = &table.name;
        if self.context.catalog().tracking.is_none() || table.kind == TableKind::Temporary {
            bail!(
                1718,
                "Change tracking must be enabled on database '{}' before it can be enabled on table '{name}'.",
                self.context.database.name
            );
        }
        if table.tracking.is_some() {
            bail!(
                4996,
                "Change tracking is already enabled for table '{name}'."
            );
        }
        if table.primary_key().is_none() {
            bail!(
                4997,
                "Cannot enable change tracking on table '{name}'. Change tracking requires a primary key on the table."
            );
        }
        let version = self.snapshot.version;
        table.tracking = Some(Tracking {
            tracks_columns,
            begin_version: version,
            min_valid_version: version,
            cleanup_version: None,
        });
        layout::create_side_table(self.store, table)
    }

    /// Its capture instances keep their names, and nothing is logged.
    pub fn rename_table(&mut self, name: &Name, new_name: &str) -> Result<()> {
        let table = self.alterable(name, 15225)?;
        let catalog = self.catalog();
        catalog.remove_name(table.schema, &table.name);
        if catalog
            .add_name(table.schema, new_name, Object::Table(table.id))
            .is_err()
        {
            bail!(
                15335,
                "Error: The new name '{new_name}' is already in use as a object name and would cause a duplicate that is not permitted."
            );
        }
        self.replace(Table {
            name: new_name.into(),
            ..table
        });
        Ok(())
    }

    pub fn rename_column(&mut self, owner: &Name, name: &str, new_name: &str) -> Result<()> {
        let (mut table, collation) = (self.alterable(owner, 15248)?, self.context.collation());
        let at = table.position(name, collation).map_err(|_| error!(15248, "Either the parameter @objname is ambiguous or the claimed @objtype (COLUMN) is wrong."))?;
        if table
            .position(new_name, collation)
            .is_ok_and(|other| other != at)
        {
            bail!(
                15335,
                "Error: The new name '{new_name}' is already in use as a COLUMN name and would cause a duplicate that is not permitted."
            );
        }
        if self
            .context
            .catalog()
            .instances_of(table.id)
            .any(|instance| instance.captured.contains(&table.columns[at].id))
        {
            bail!(
                4928,
                "Cannot alter column '{name}' because it is 'REPLICATED'."
            );
        }
        if self.feeds_formula(&table, at) {
            bail!(
                15336,
                "Object '{name}' cannot be renamed because the object participates in enforced dependencies."
            );
        }
        table.columns[at].name = new_name.into();
        self.replace(table);
        Ok(())
    }
}
