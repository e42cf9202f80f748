//! The one statement that applies a staged batch.
//!
//! Invariant: a stored row is matched only by exactly its key, whatever the column's collation, and
//! is written only if that changes it.

use rowtide_core::warehouse::{Apply, Destination};

use crate::layout::{Bound, Role};
use crate::server::{Dialect, Words};

/// A column as the statement refers to it.
struct Pair<'a> {
    bound: &'a Bound,
    name: String,
    stored: String,
    staged: String,
}

pub fn statement(
    dialect: &dyn Dialect,
    table: &Destination,
    columns: &[Bound],
    rows: &str,
) -> String {
    let Words { yes, no, now, .. } = dialect.words();
    let pairs: Vec<_> = (columns.iter().enumerate())
        .map(|(i, bound)| {
            let name = dialect.quote(&bound.column.name);
            let staged = match bound.role {
                Role::UpdatedAt => (*now).to_owned(),
                _ => format!("s.c{i}"),
            };
            Pair {
                bound,
                stored: format!("t.{name}"),
                name,
                staged,
            }
        })
        .collect();
    let list = |roles: &[Role], separator: &str, item: &dyn Fn(&Pair) -> String| {
        let chosen = pairs.iter().filter(|pair| roles.contains(&pair.bound.role));
        chosen.map(item).collect::<Vec<_>>().join(separator)
    };
    let names = |roles| list(roles, ", ", &|pair| pair.name.clone());
    let staged = |roles| list(roles, ", ", &|pair| pair.staged.clone());

    let target = dialect.table(&table.target);
    let written: &[Role] = match table.apply {
        Apply::Dimension => &[Role::Key, Role::Value, Role::Live, Role::UpdatedAt],
        _ => &[Role::Key, Role::Value],
    };
    let (written_names, written_values) = (names(written), staged(written));
    if table.apply == Apply::Staging {
        return format!(
            "INSERT INTO {target} ({written_names}) SELECT {written_values} FROM ({rows}) AS s"
        );
    }

    let (live, known) = (staged(&[Role::Live]), staged(&[Role::Known]));
    let same_key = list(&[Role::Key], " AND ", &|pair| {
        dialect.same_key(&pair.bound.column, &pair.stored, &pair.staged)
    });
    let differ = |roles: &[Role]| {
        let stored = list(roles, ", ", &|p| {
            dialect.comparable(&p.bound.column, &p.stored)
        });
        let staged = list(roles, ", ", &|p| {
            dialect.comparable(&p.bound.column, &p.staged)
        });
        (!stored.is_empty()).then(|| dialect.differ(&stored, &staged))
    };
    let mut text = format!("MERGE INTO {target} AS t USING ({rows}) AS s ON {same_key}");
    let mut changed = Vec::from_iter(
        differ(&[Role::Value]).map(|differ| format!("({known} = {yes} AND {differ})")),
    );
    let assignments = if table.apply == Apply::Mirror {
        text += &format!(" WHEN MATCHED AND {live} = {no} THEN DELETE");
        list(&[Role::Value], ", ", &|p| {
            format!("{} = {}", p.name, p.staged)
        })
    } else {
        changed.extend(differ(&[Role::Live]));
        // SQL Server allows one UPDATE in a MERGE, which must serve deletes too.
        list(
            &written[1..],
            ", ",
            &|Pair {
                  bound,
                  name,
                  stored,
                  staged,
              }| match bound.role {
                Role::Value => {
                    format!("{name} = CASE WHEN {known} = {yes} THEN {staged} ELSE {stored} END")
                }
                _ => format!("{name} = {staged}"),
            },
        )
    };
    if !changed.is_empty() {
        let changed = changed.join(" OR ");
        text += &format!(" WHEN MATCHED AND ({changed}) THEN UPDATE SET {assignments}");
    }
    text + &format!(
        " WHEN NOT MATCHED AND {known} = {yes} THEN INSERT ({written_names}) \
         VALUES ({written_values});"
    )
}
