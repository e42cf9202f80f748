//! The values that a written row gets: given, kept, or supplied by its table.

use std::sync::atomic::Ordering;

use super::scope::Source;
use super::{Compiler, Typed};
use crate::catalog::{Column, Table};
use crate::error::Result;
use crate::types::convert::Conversion;
use crate::types::number::Exact;
use crate::types::{Size, Type, Value};

impl Compiler<'_> {
    /// A value for every column: the given one, the old one, or one that the table supplies.
    pub(super) fn new_row(
        &mut self,
        table: &Table,
        given: Vec<(usize, Typed)>,
        old: Option<&Source>,
    ) -> Result<Vec<String>> {
        let mut row = Vec::new();
        for (at, column) in table.columns.iter().enumerate() {
            let mut values = given
                .iter()
                .filter(|(position, _)| *position == at)
                .map(|(_, value)| value.clone());
            let (value, name) = (values.next(), &column.name);
            if values.next().is_some() {
                bail!(
                    264,
                    "The column name '{name}' is specified more than once in the SET clause or column list of an INSERT."
                );
            }
            let value = match (value, old) {
                (Some(_), _) if column.computed.is_some() => bail!(
                    271,
                    "The column \"{name}\" cannot be modified because it is a computed column."
                ),
                (Some(value), _) if column.ty == Type::RowVersion && value.ty != Type::Null => {
                    bail!(
                        273,
                        "Cannot insert an explicit value into a timestamp column."
                    )
                }
                (Some(_), Some(_)) if column.identity.is_some() => {
                    bail!(8102, "Cannot update identity column '{name}'.")
                }
                (Some(_), None)
                    if column.identity.is_some()
                        && self.state.options.identity_insert != Some(table.id) =>
                {
                    bail!(
                        544,
                        "Cannot insert explicit value for identity column in table '{}' when IDENTITY_INSERT is set to OFF.",
                        table.name
                    )
                }
                (None, None)
                    if column.identity.is_some()
                        && self.state.options.identity_insert == Some(table.id) =>
                {
                    bail!(
                        545,
                        "Explicit value must be specified for identity column in table '{}' when IDENTITY_INSERT is set to ON.",
                        table.name
                    )
                }
                _ if column.computed.is_some() => Typed::null(),
                _ if column.ty == Type::RowVersion => self.supplied_value(table, column)?,
                (Some(value), _) => self.stored_value(table, column, value)?,
                (None, Some(old)) => old.columns[at].1.clone(),
                (None, None) => self.supplied_value(table, column)?,
            };
            row.push(value.to_string());
        }
        Ok(row)
    }

    pub(super) fn default_of(&mut self, column: &Column) -> Result<Typed> {
        column
            .default
            .as_ref()
            .map_or(Ok(Typed::null()), |default| self.scalar(default))
    }

    /// The next rowversion or identity value, or the default.
    pub fn supplied_value(&mut self, table: &Table, column: &Column) -> Result<Typed> {
        let (database, id, ty) = (self.context.database.clone(), table.id, column.ty);
        if ty == Type::RowVersion {
            return Ok(self.generate(ty, move || {
                Ok(Value::Blob(
                    (database.row_version.fetch_add(1, Ordering::Relaxed) + 1)
                        .to_be_bytes()
                        .into(),
                ))
            }));
        }
        let Some((seed, step)) = column.identity else {
            let default = self.default_of(column)?;
            return self.stored_value(table, column, default);
        };
        Ok(self.generate(ty, move || {
            let next = *database
                .identities
                .lock()
                .entry(id)
                .and_modify(|last| *last += step)
                .or_insert(seed);
            Exact {
                units: next.into(),
                scale: 0,
            }
            .store(ty)
        }))
    }

    /// `value` in the column's type, if the column can take it.
    pub fn stored_value(&mut self, table: &Table, column: &Column, value: Typed) -> Result<Typed> {
        let (ty, can_be_null) = (column.ty, value.can_be_null());
        let value = self.convert(value, ty, Conversion::Storing)?;
        let mut value = self.masked(value);
        let is_large = matches!(ty.size(), Some(Size::Max | Size::Legacy))
            || matches!(
                ty,
                Type::Xml | Type::Json | Type::Geometry | Type::Geography
            );
        if is_large
            && let Ok(limit) = usize::try_from(
                self.context
                    .server
                    .replicated_text_limit
                    .load(Ordering::Relaxed),
            )
            && self
                .context
                .catalog()
                .instances_of(table.id)
                .any(|instance| instance.captured.contains(&column.id))
        {
            value = self.apply(&[value], ty, move |values| match ty.byte_length(&values[0]) {
                length if length > limit => bail!(7139, "Length of LOB data ({length}) to be replicated exceeds configured maximum {limit}."),
                _ => Ok(values[0].clone()),
            });
        }
        if column.nullable || !can_be_null {
            return Ok(value);
        }
        let refusal = error!(
            515,
            "Cannot insert the value NULL into column '{}', table '{}'; column does not allow nulls.",
            column.name,
            table.name
        );
        Ok(Typed::sql(
            format!(
                "coalesce({value}, {})",
                self.generate(ty, move || Err(refusal.clone()))
            ),
            ty,
        ))
    }
}
