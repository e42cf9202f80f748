//! What is wrong with a table whatever the events hold, and how to put it right.

use rowtide_core::warehouse::{Apply, Destination, RowSchema, TargetFingerprint};
use rowtide_core::{Error, NameList, Result};

use super::own_columns;
use crate::column::{Description, Obstacle};
use crate::names::check_target_name;
use crate::server::Dialect;

pub fn check_entry(dialect: &dyn Dialect, table: &Destination, schema: &RowSchema) -> Result<()> {
    check_target_name(dialect, &table.target)?;
    if schema.key.is_empty() && table.apply != Apply::Staging {
        return Err(Error::permanent(format!(
            "{} has no key, so its events cannot be merged. Set apply = \"staging\", or publish it \
             with key_columns",
            table.source
        )));
    }
    Ok(())
}

/// A staging table is only inserted into, which none of the obstacles upsets.
pub fn check_obstacles(table: &Destination, description: &Description) -> Result<()> {
    let mut obstacles = description.obstacles.iter();
    let found = obstacles.find(|(obstacle, _)| match table.apply {
        Apply::Staging => false,
        Apply::Mirror => true,
        Apply::Dimension | Apply::History => *obstacle != Obstacle::Cascade,
    });
    let Some((obstacle, name)) = found else {
        return Ok(());
    };
    Err(Error::permanent(match obstacle {
        Obstacle::View => {
            "it is a view or a foreign table, which the loader cannot merge into. Choose a table"
                .into()
        }
        Obstacle::Rule => {
            format!("it has rule {name}, and MERGE refuses such a table. Drop the rule")
        }
        Obstacle::Trigger => format!(
            "it has INSTEAD OF trigger {name}, which would take the place of the loader's writes. \
             Drop or disable the trigger"
        ),
        Obstacle::Policy => format!(
            "row-level security ({name}) may hide rows from the loader, which could then neither \
             update nor delete them. Exempt the loader's user, or give the readers a view"
        ),
        Obstacle::Cascade => format!(
            "foreign key {name} changes other rows when one of its rows is deleted, and an update \
             can arrive as a delete and an insert. Drop the foreign key, or set apply = \
             \"dimension\""
        ),
    }))
}

/// Fails if the table has lost a column that is still written. It needs no event to tell.
pub fn check_written_columns(
    table: &Destination,
    description: &Description,
    previous: &TargetFingerprint,
) -> Result<()> {
    let source = &table.source_columns;
    let published = previous.columns.iter().filter(|written| {
        let known = source.by_name(&written.source);
        known.is_some_and(|known| known.is_published()) && previous.mapping == table.columns
    });
    let own = own_columns::of(table);
    let mut names = (published.map(|written| &written.target)).chain(own.iter().map(|o| &o.1.name));
    let existing: NameList = description.columns.iter().map(|c| &*c.name).collect();
    names
        .find(|name| existing.similar(name).is_empty())
        .map_or(Ok(()), |name| Err(lost_column(name)))
}

/// If the column were added now, it would be NULL in every row that is already loaded. If it is the
/// flag, its default would make every inactive row active.
pub fn lost_column(name: &str) -> Error {
    Error::permanent(format!(
        "it lacks column {name}, though it has been loaded. Give the old column that name, or run \
         `rowtide load --reconcile` to add the column and fill it"
    ))
}
