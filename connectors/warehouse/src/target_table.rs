//! Matches a target table's columns with the events' fields, and creates the table or the columns
//! that are missing.
//!
//! Invariant: a column is only ever added. None is dropped or retyped, and one that the events lack
//! is never written.

use std::collections::HashSet;

use rowtide_core::warehouse::{Apply, Destination, Field, RowSchema, TargetFingerprint};
use rowtide_core::{ColumnType, Error, NameList, Result};
use tracing::{info, warn};

use crate::capacity::Capacity;
use crate::column::{Binding, Column, Role, field, text_field};
use crate::control;
use crate::server::{Dialect, Session};
use crate::time_digits::{self, shortened};
use crate::validate::check_type;

const STATUS: &str = "__status";
const POSITION: &str = "__position";

/// Returns a binding for each value of the staged rows, in order, and then one for a dimension's
/// time of update.
pub async fn prepare(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    table: &Destination,
    row_schema: &RowSchema,
    previous: Option<&TargetFingerprint>,
) -> Result<Vec<Binding>> {
    let wanted = wanted(table, row_schema)?;
    let is_stored = |role: Role| role.is_stored(table.apply);
    let stored: Vec<_> = wanted.iter().filter(|(_, role)| is_stored(*role)).collect();
    let names: Vec<_> = stored.iter().map(|(field, _)| &*field.name).collect();
    let name = dialect.table(&table.target);

    let mut existing = match session.columns(&table.target).await? {
        Some(existing) => existing,
        None if previous.is_none() => {
            let definitions = stored
                .iter()
                .map(|column| define(dialect, row_schema, column));
            let mut parts = definitions.collect::<Result<Vec<_>>>()?;
            if table.apply != Apply::Staging {
                let key: Vec<_> = row_schema
                    .key
                    .iter()
                    .map(|&i| dialect.quote(names[i]))
                    .collect();
                parts.push(format!("PRIMARY KEY ({})", key.join(", ")));
            }
            let create = format!("CREATE TABLE {name} ({})", parts.join(", "));
            session.execute(&create, &[]).await?;
            info!("creating the table");
            session.columns(&table.target).await?.unwrap_or_default()
        }
        None => return Err(Error::stale("it was dropped during a batch")),
    };
    let written: HashSet<_> = previous
        .iter()
        .flat_map(|previous| &previous.columns)
        .collect();
    let (found, mut has_added) = (Matcher::new(&existing, &names), false);
    for column @ (field, role) in stored {
        let is_new = *role == Role::Value && previous.is_some() && !written.contains(&field.name);
        if found.column(&field.name).is_some() {
            if is_new {
                warn!(
                    "the source's new column {} is written to the table's column of that name",
                    field.name
                );
            }
            continue;
        }
        if *role == Role::Key {
            return Err(lacks_key(field));
        }
        // If the column were added now, it would be NULL in every row that is already loaded. If it
        // is the active column, its default would make every inactive row active.
        if previous.is_some() && !is_new {
            return Err(Error::permanent(format!(
                "it lacks column {}, though it has been loaded. Give the old column that name, or \
                 reload the table, as docs/warehouse.md describes",
                field.name
            )));
        }
        let add = format!(
            "ALTER TABLE {name} ADD {}",
            define(dialect, row_schema, column)?
        );
        session.execute(&add, &[]).await?;
        info!(column = field.name, "adding a column");
        has_added = true;
    }
    if has_added {
        existing = session.columns(&table.target).await?.unwrap_or_default();
    }

    let found = Matcher::new(&existing, &names);
    let bind = |(field, role): &(Field, Role)| {
        let column = match is_stored(*role) {
            true => found.column(&field.name).cloned(),
            false => Some(Column {
                name: String::new(),
                declared: dialect.declare(field, false),
                capacity: Capacity::Bool,
                collation: None,
            }),
        };
        let column = column.ok_or_else(|| Error::stale("its columns changed during a batch"))?;
        let short = shortened(dialect, row_schema, field, Some(&column));
        check_type(dialect, short.as_ref().unwrap_or(field), &column, *role)?;
        Ok(Binding {
            cuts_time: short.is_some(),
            field: short.unwrap_or_else(|| field.clone()),
            column,
            role: *role,
        })
    };
    wanted.iter().map(bind).collect()
}

/// Refuses what [`prepare`] would, and returns warnings. It changes nothing.
pub async fn check(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    table: &Destination,
    row_schema: &RowSchema,
) -> Result<Vec<String>> {
    dialect.check_name(&table.target.schema)?;
    dialect.check_name(&table.target.table)?;
    let mut stored = wanted(table, row_schema)?;
    stored.retain(|(_, role)| role.is_stored(table.apply));
    let names: Vec<_> = stored.iter().map(|(field, _)| &*field.name).collect();
    let existing = session.columns(&table.target).await?;
    let found = (existing.as_ref()).map(|existing| Matcher::new(existing, &names));
    let mut cut = Vec::new();
    for (field, role) in &stored {
        let column = found.as_ref().and_then(|found| found.column(&field.name));
        let short = shortened(dialect, row_schema, field, column);
        match column {
            Some(column) => check_type(dialect, short.as_ref().unwrap_or(field), column, *role)?,
            None if found.is_some() && *role == Role::Key => return Err(lacks_key(field)),
            None => dialect.check_name(&field.name)?,
        }
        cut.extend(short.map(|_| &*field.name));
    }
    Ok(Vec::from_iter(time_digits::warning(&cut)))
}

fn lacks_key(field: &Field) -> Error {
    Error::permanent(format!(
        "it lacks key column {}. Add the column, or choose another target",
        field.name
    ))
}

/// The source's fields, followed by those that the loader adds.
fn wanted(table: &Destination, row_schema: &RowSchema) -> Result<Vec<(Field, Role)>> {
    if table.target.table.eq_ignore_ascii_case(control::TABLE) {
        return Err(Error::permanent(
            "that is the control table. Choose another target",
        ));
    }
    if row_schema.key.is_empty() && table.apply != Apply::Staging {
        return Err(Error::permanent(format!(
            "{} has no key, so its events cannot be merged. Set apply = \"staging\", or publish it \
             with key_columns",
            table.source
        )));
    }
    let flag = |name| field(name, ColumnType::Bool, "bit");
    let (own, fix) = match table.apply {
        Apply::Staging => (
            vec![
                (field(STATUS, ColumnType::Int, "tinyint"), Role::Value),
                (text_field(POSITION, "varchar(42)"), Role::Value),
            ],
            "Add it to the source table's exclude_columns",
        ),
        Apply::Mirror => (
            vec![(flag(""), Role::IsLive), (flag(""), Role::HasValues)],
            "",
        ),
        Apply::Dimension => {
            let instant = ColumnType::Timestamp { scale: 6 };
            let updated_at = field(&table.updated_column, instant, "datetime2(6)");
            (
                vec![
                    (flag(&table.active_column), Role::IsLive),
                    (flag(""), Role::HasValues),
                    (updated_at, Role::UpdatedAt),
                ],
                "Set active_column or updated_at_column to another name",
            )
        }
    };
    let clashes = |field: &&Field| {
        own.iter()
            .any(|(own, _)| equal_ignoring_case(&own.name, &field.name))
    };
    if let Some(field) = row_schema.fields.iter().find(clashes) {
        return Err(Error::permanent(format!(
            "the source has a column {}, and the loader needs that name for its own. {fix}",
            field.name
        )));
    }
    let role = |i| match row_schema.key.contains(&i) && table.apply != Apply::Staging {
        true => Role::Key,
        false => Role::Value,
    };
    let fields = row_schema.fields.iter().cloned().zip((0..).map(role));
    Ok(fields.chain(own).collect())
}

fn define(
    dialect: &dyn Dialect,
    row_schema: &RowSchema,
    (field, role): &(Field, Role),
) -> Result<String> {
    dialect.check_name(&field.name)?;
    let (name, syntax) = (dialect.quote(&field.name), dialect.syntax());
    let short = shortened(dialect, row_schema, field, None);
    let declared = dialect.declare(short.as_ref().unwrap_or(field), *role == Role::Key);
    Ok(match role {
        Role::Key => format!("{name} {declared} NOT NULL"),
        Role::IsLive => format!("{name} {declared} NOT NULL DEFAULT {}", syntax.yes),
        Role::UpdatedAt => format!("{name} {} NOT NULL DEFAULT {}", syntax.now_type, syntax.now),
        Role::Value | Role::HasValues => format!("{name} {declared} NULL"),
    })
}

/// Finds a table's columns by the names that are wanted in it.
struct Matcher<'a> {
    columns: &'a [Column],
    existing: NameList<'a>,
    wanted: NameList<'a>,
}

impl<'a> Matcher<'a> {
    fn new(columns: &'a [Column], wanted: &[&'a str]) -> Self {
        Self {
            existing: columns.iter().map(|column| &*column.name).collect(),
            wanted: wanted.iter().copied().collect(),
            columns,
        }
    }

    /// Returns the column of exactly that name. Failing that, it returns one whose name differs only
    /// in letter case, unless another wanted name could also mean that column.
    fn column(&self, name: &str) -> Option<&'a Column> {
        let index = self.existing.exact(name).or_else(|| {
            let similar = self.existing.similar(name).first().copied();
            similar.filter(|_| self.wanted.similar(name).len() == 1)
        });
        index.map(|index| &self.columns[index])
    }
}

fn equal_ignoring_case(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}
