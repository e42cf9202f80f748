//! The one statement that applies a staged batch.
//!
//! Invariant: a stored row is matched only by exactly its key, whatever the column's collation, and
//! is written only if that changes it.

use std::iter::zip;

use rowtide_core::warehouse::{Apply, Destination};

use crate::column::{Binding, Role};
use crate::server::{Dialect, Syntax};

/// A column as the statement refers to it.
struct ColumnRefs<'a> {
    binding: &'a Binding,
    name: String,
    stored: String,
    staged: String,
}

/// A condition that holds where a key column has exactly the staged value. The plain comparison is
/// kept beside the exact ones, because only it can use an index.
fn same_key(dialect: &dyn Dialect, refs: &ColumnRefs) -> String {
    let exact = |value| dialect.exact(&refs.binding.column, value);
    let pairs = zip(exact(&refs.stored), exact(&refs.staged));
    let mut conditions = vec![format!("{} = {}", refs.stored, refs.staged)];
    conditions.extend(pairs.map(|(stored, staged)| format!("{stored} = {staged}")));
    conditions.dedup();
    conditions.join(" AND ")
}

pub fn statement(
    dialect: &dyn Dialect,
    table: &Destination,
    columns: &[Binding],
    rows: &str,
) -> String {
    let Syntax { yes, no, now, .. } = dialect.syntax();
    let column_refs: Vec<_> = (columns.iter().enumerate())
        .map(|(i, binding)| {
            let name = dialect.quote(&binding.column.name);
            let staged = match binding.role {
                Role::UpdatedAt => (*now).to_owned(),
                _ => format!("s.c{i}"),
            };
            ColumnRefs {
                binding,
                stored: format!("t.{name}"),
                name,
                staged,
            }
        })
        .collect();
    let list = |roles: &[Role], separator: &str, item: &dyn Fn(&ColumnRefs) -> String| {
        let chosen = column_refs
            .iter()
            .filter(|refs| roles.contains(&refs.binding.role));
        chosen.map(item).collect::<Vec<_>>().join(separator)
    };
    let names = |roles| list(roles, ", ", &|refs| refs.name.clone());
    let staged = |roles| list(roles, ", ", &|refs| refs.staged.clone());

    let target = dialect.table(&table.target);
    let written: &[Role] = match table.apply {
        Apply::Dimension => &[Role::Key, Role::Value, Role::IsLive, Role::UpdatedAt],
        _ => &[Role::Key, Role::Value],
    };
    let (written_names, written_values) = (names(written), staged(written));
    if table.apply == Apply::Staging {
        return format!(
            "INSERT INTO {target} ({written_names}) SELECT {written_values} FROM ({rows}) AS s"
        );
    }

    let (live, has_values) = (staged(&[Role::IsLive]), staged(&[Role::HasValues]));
    let same_key = list(&[Role::Key], " AND ", &|refs| same_key(dialect, refs));
    let exact =
        |refs: &ColumnRefs, value: &str| dialect.exact(&refs.binding.column, value).join(", ");
    let differ = |roles: &[Role]| {
        let stored = list(roles, ", ", &|refs| exact(refs, &refs.stored));
        let staged = list(roles, ", ", &|refs| exact(refs, &refs.staged));
        (!stored.is_empty()).then(|| dialect.differ(&stored, &staged))
    };
    let mut text = format!("MERGE INTO {target} AS t USING ({rows}) AS s ON {same_key}");
    let mut changed = Vec::from_iter(
        differ(&[Role::Value]).map(|differ| format!("({has_values} = {yes} AND {differ})")),
    );
    if table.apply == Apply::Mirror {
        text += &format!(" WHEN MATCHED AND {live} = {no} THEN DELETE");
    } else {
        changed.extend(differ(&[Role::IsLive]));
    }
    let assignments = list(&written[1..], ", ", &|refs| {
        let (name, stored, staged) = (&refs.name, &refs.stored, &refs.staged);
        match (table.apply, refs.binding.role) {
            // SQL Server allows one UPDATE in a MERGE, which must serve deletes too.
            (Apply::Dimension, Role::Value) => {
                format!("{name} = CASE WHEN {has_values} = {yes} THEN {staged} ELSE {stored} END")
            }
            _ => format!("{name} = {staged}"),
        }
    });
    if !changed.is_empty() {
        let changed = changed.join(" OR ");
        text += &format!(" WHEN MATCHED AND ({changed}) THEN UPDATE SET {assignments}");
    }
    text + &format!(
        " WHEN NOT MATCHED AND {has_values} = {yes} THEN INSERT ({written_names}) \
         VALUES ({written_values});"
    )
}
