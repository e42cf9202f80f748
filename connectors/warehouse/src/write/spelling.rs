//! Keys that differ in letter case or trailing spaces. Kafka tells them apart, and a warehouse or
//! the tool that filled it may not.

use rowtide_core::warehouse::Apply;
use rowtide_core::{Error, Result};

use super::values::describe_key;
use crate::capacity::Capacity;
use crate::column::{Binding, Filling};
use crate::server::{Session, first_rows, joined, text};
use crate::target::{Target, assignments, staged};

fn is_text(binding: &Binding) -> bool {
    matches!(
        binding.column.capacity,
        Capacity::Characters(_) | Capacity::Utf16Units(_)
    )
}

/// Gives an inactive row the spelling of a new key that its unique index calls equal. The member
/// keeps its surrogate key, where a second row would be refused.
pub async fn reuse_inactive(
    session: &mut dyn Session,
    target: &Target<'_>,
    rows: &str,
) -> Result<()> {
    let key = target.key();
    let can_differ = |b: &Binding| target.dialect.exact(&b.column, "t") != ["t"];
    let spelled = key
        .iter()
        .filter(|b| can_differ(b) && b.column.filling != Filling::Identity);
    let spelled = Vec::from_iter(spelled.map(|b| (target.quoted(&b.column), staged(b))));
    if target.table.apply != Apply::Dimension || spelled.is_empty() || !target.has_unique_key() {
        return Ok(());
    }
    let equal = key
        .iter()
        .map(|b| format!("{} = {}", target.stored(b), staged(b)));
    let statement = format!(
        "MERGE INTO {} AS t USING ({rows}) AS s ON {} AND NOT ({}) AND NOT ({}) \
         WHEN MATCHED THEN UPDATE SET {};",
        target.name,
        joined(equal, " AND "),
        target.same_key(),
        target.is_live("t"),
        assignments(&spelled)
    );
    session.execute(&statement, &[]).await.map(drop)
}

/// Fails if the table lacks a staged key, and has a live row for it as another tool would spell it.
/// Each spelling is one that an index can look up.
pub async fn check(session: &mut dyn Session, target: &Target<'_>, rows: &str) -> Result<()> {
    let key = target.key();
    let has_text = key.iter().any(|b| is_text(b));
    let has_case = key.iter().any(|b| is_text(b) && b.ignores_case);
    for (function, applies) in [
        ("RTRIM", has_text),
        ("UPPER", has_case),
        ("LOWER", has_case),
    ] {
        if !applies {
            continue;
        }
        let respelled = key.iter().map(|b| {
            let (stored, staged) = (target.stored(b), staged(b));
            match is_text(b) && (b.ignores_case || function == "RTRIM") {
                // Without the cast, PostgreSQL would convert a `char(n)` column instead.
                true => format!(
                    "{stored} = CAST({function}(RTRIM({staged})) AS {})",
                    b.column.declared
                ),
                false => format!("{stored} = {staged}"),
            }
        });
        let query = format!(
            "SELECT {}, {} FROM ({rows}) AS s JOIN {name} AS t ON {} WHERE {} AND NOT ({}) \
             AND NOT EXISTS (SELECT 1 FROM {name} AS u WHERE {}) \
             AND NOT EXISTS (SELECT 1 FROM ({rows}) AS r WHERE {}) ORDER BY s.n {}",
            target.key_as_text(staged),
            target.key_as_text(|b| target.stored(b)),
            joined(respelled, " AND "),
            target.is_live("t"),
            target.same_key(),
            target.same_key_as("u", staged),
            target.same_key_as("t", |b| format!("r.c{}", b.index)),
            first_rows(1),
            name = target.name,
        );
        if let Some(row) = session.query(&query, &[]).await?.pop() {
            let mut values = row.into_iter().filter_map(text);
            let source = describe_key(target, values.by_ref().take(key.len()));
            return Err(Error::refused(format!(
                "it has key ({}), which {} spells ({source}), so that member would get a second \
                 row. Update the table's keys to the source's spelling",
                describe_key(target, values),
                target.table.source
            )));
        }
    }
    Ok(())
}
