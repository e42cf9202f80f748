//! Compares a topic's live rows with a table's, and changes nothing.
//!
//! Invariant: a row is equal exactly if the loader would leave it alone. Its values are fitted and
//! compared as for a merge.

use std::collections::BTreeMap;

use rowtide_core::warehouse::{Change, Difference};
use rowtide_core::{Result, Value};

use crate::column::{Binding, Role};
use crate::server::{Session, bigint, stage};
use crate::target::Target;
use crate::write::values::fit_value;

pub async fn compare(
    session: &mut dyn Session,
    target: &Target<'_>,
    mut changes: Vec<Change>,
) -> Result<Vec<(Change, Difference)>> {
    // A value that its column cannot hold is not there, and the server would refuse to stage it.
    let mut found = BTreeMap::<usize, Difference>::new();
    let mut places = Vec::with_capacity(changes.len());
    for (i, change) in changes.iter_mut().enumerate() {
        change.values.resize(target.width, Value::Null);
        let mut is_unfit =
            |b: &&Binding| fit_value(target, b, &mut change.values[b.index], &mut 0).is_some();
        let unfit = Vec::from_iter(target.columns.iter().filter(&mut is_unfit));
        match unfit.iter().any(|binding| binding.role == Role::Key) {
            true => drop(found.insert(i, Difference::Missing)),
            false if unfit.is_empty() => places.push(i),
            false => drop(found.insert(
                i,
                Difference::Columns(unfit.into_iter().map(name).collect()),
            )),
        }
    }

    let columns = Vec::from_iter(&target.columns);
    let rows = Vec::from_iter(places.iter().map(|i| &changes[*i].values[..]));
    let rows = stage(session, &columns, &rows).await?;
    let values = Vec::from_iter(columns.iter().copied().filter(|b| b.role == Role::Value));
    let is_absent = format!("{} IS NULL", target.stored(target.key()[0]));
    let digit =
        |condition: String| format!(", CAST(CASE WHEN {condition} THEN 1 ELSE 0 END AS bigint)");
    let differences = values
        .iter()
        .map(|binding| target.values_differ(&[binding]));
    let query = format!(
        "SELECT s.n{} FROM ({rows}) AS s LEFT JOIN {} AS t ON {} AND NOT ({}) WHERE {is_absent} OR {}",
        String::from_iter(
            [is_absent.clone()]
                .into_iter()
                .chain(differences)
                .map(digit)
        ),
        target.name,
        target.same_key(),
        target.flag_is_not("t", true),
        target.values_differ(&values),
    );
    for row in session.query(&query, &[]).await? {
        let numbers = Vec::from_iter(row.iter().map(|n| bigint(n).unwrap_or_default()));
        let differing = values.iter().zip(&numbers[2..]).filter(|(_, n)| **n == 1);
        let difference = match numbers[1] {
            1 => Difference::Missing,
            _ => Difference::Columns(differing.map(|(binding, _)| name(binding)).collect()),
        };
        found.insert(places[numbers[0] as usize], difference);
    }
    let differing = changes.into_iter().enumerate();
    Ok(differing
        .filter_map(|(i, change)| Some((change, found.remove(&i)?)))
        .collect())
}

fn name(binding: &Binding) -> String {
    binding.column.name.clone()
}
