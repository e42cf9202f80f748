//! Writes one change for each key to a dimension or a mirror.
//!
//! Invariant: a row is written only if that changes it. Deletes go first and inserts last, so that
//! a unique value is free before another row takes it.

use std::collections::BTreeMap;

use rowtide_core::warehouse::{Apply, Change, WriteMode};
use rowtide_core::{Op, Result, Value};

use super::spelling;
use crate::column::{Binding, Role};
use crate::server::{Session, joined, stage, text};
use crate::target::{Target, assignments, staged};

#[derive(Default)]
pub struct Written {
    pub rows: u64,
    /// The key of a row that has changed, as text.
    pub key: Option<Vec<String>>,
}

/// What one statement does to the rows that it matches, and to those that it does not.
struct Merge<'a> {
    columns: &'a [&'a Binding],
    is_live: bool,
    inserts: bool,
    /// How many rows were staged.
    count: usize,
}

pub async fn write(
    session: &mut dyn Session,
    target: &Target<'_>,
    changes: &[Change],
    mode: WriteMode,
    checks_spelling: bool,
) -> Result<Written> {
    let all = Vec::from_iter(&target.columns);
    let (mut live, mut written) = (Vec::with_capacity(changes.len()), Written::default());
    // Deletes differ in which values they carry, and each such group has its own statement.
    let mut deleted = BTreeMap::<Vec<bool>, Vec<&[Value]>>::new();
    for change in changes {
        let is_known = |b: &&Binding| change.values[b.index] != Value::Unavailable;
        match change.is_delete() {
            true => deleted
                .entry(all.iter().map(is_known).collect())
                .or_default(),
            false => &mut live,
        }
        .push(&change.values[..]);
    }

    let is_new = |change: &Change| matches!(change.op, Op::Load | Op::Insert);
    let can_append = changes.iter().all(is_new) && all.iter().all(|binding| binding.zone.is_none());
    if mode == WriteMode::Fill && can_append && target.has_unique_key() {
        let (name, marks) = (&target.table.target, target.marks(true));
        if session.try_append(name, &all, &marks, &live).await? {
            written.rows = live.len() as u64;
            return Ok(written);
        }
    }

    for (known, rows) in deleted {
        let columns = all.iter().zip(known).filter(|(_, is_known)| *is_known);
        let columns = Vec::from_iter(columns.map(|(binding, _)| *binding));
        let is_whole = columns.len() == all.len() && target.table.apply == Apply::Dimension;
        let merge = Merge {
            inserts: is_whole && mode != WriteMode::LastValues,
            is_live: false,
            columns: &columns,
            count: rows.len(),
        };
        let mut rows = stage(session, &columns, &rows).await?;
        if mode == WriteMode::LastValues {
            rows = target.without_kept(rows);
        }
        merge.run(session, target, &rows, &mut written).await?;
    }
    if !live.is_empty() {
        let rows = stage(session, &all, &live).await?;
        spelling::reuse_inactive(session, target, &rows).await?;
        if checks_spelling {
            spelling::check(session, target, &rows).await?;
        }
        let merge = |inserts| Merge {
            is_live: true,
            columns: &all,
            count: live.len(),
            inserts,
        };
        if target.has_unique_values() {
            merge(false)
                .run(session, target, &rows, &mut written)
                .await?;
        }
        merge(true)
            .run(session, target, &rows, &mut written)
            .await?;
    }
    Ok(written)
}

impl Merge<'_> {
    async fn run(
        &self,
        session: &mut dyn Session,
        target: &Target<'_>,
        rows: &str,
        written: &mut Written,
    ) -> Result<()> {
        let (name, same_key) = (&target.name, target.same_key());
        let is_removal = !self.is_live && target.table.apply == Apply::Mirror;
        let differs = match is_removal {
            true => "1 = 1".into(),
            false => {
                let flag = target.flag_is_not("t", self.is_live);
                format!("({} OR {flag})", target.values_differ(self.columns))
            }
        };
        let stored_key = target.stored(target.key()[0]);
        let changes = match self.inserts {
            true => format!("{stored_key} IS NULL OR {differs}"),
            false => format!("{stored_key} IS NOT NULL AND {differs}"),
        };
        // MERGE cannot say which rows it wrote, so the last of them is looked up first. That is
        // nearly always the last one staged, which spares the join with all the others.
        let mut key = None;
        for filter in [format!("s.n = {}", self.count - 1), "1 = 1".into()] {
            let last_changed = format!(
                "(SELECT MAX(s.n) FROM ({rows}) AS s LEFT JOIN {name} AS t ON {same_key} \
                 WHERE {filter} AND ({changes}))"
            );
            key = key_of(session, target, rows, &last_changed).await?;
            if key.is_some() {
                break;
            }
        }
        if key.is_none() {
            return Ok(());
        }
        written.key = key;

        let mut statement = format!("MERGE INTO {name} AS t USING ({rows}) AS s ON {same_key}");
        let pairs = |role| {
            let columns = self
                .columns
                .iter()
                .filter(move |binding| binding.role == role);
            columns.map(|binding| (target.quoted(&binding.column), staged(binding)))
        };
        let updated = Vec::from_iter(pairs(Role::Value).chain(target.marks(self.is_live)));
        if is_removal {
            statement += " WHEN MATCHED THEN DELETE";
        } else if !updated.is_empty() {
            let updated = assignments(&updated);
            statement += &format!(" WHEN MATCHED AND {differs} THEN UPDATE SET {updated}");
        }
        written.rows += match self.inserts {
            true => {
                let (names, values) = insert_lists(target, pairs(Role::Key).chain(updated));
                statement += &format!(" WHEN NOT MATCHED THEN INSERT {names} VALUES ({values});");
                execute_insert(session, target, &statement).await?
            }
            false => session.execute(&(statement + ";"), &[]).await?,
        };
        Ok(())
    }
}

/// The key of the staged row with this number, as text.
pub async fn key_of(
    session: &mut dyn Session,
    target: &Target<'_>,
    rows: &str,
    number: &str,
) -> Result<Option<Vec<String>>> {
    let key = target.key_as_text(staged);
    let query = format!("SELECT {key} FROM ({rows}) AS s WHERE s.n = {number}");
    let row = session.query(&query, &[]).await?.pop();
    Ok(row.map(|row| row.into_iter().filter_map(text).collect()))
}

/// Inserts rows that have the added values too. Returns their count, and their stage.
pub async fn insert(
    session: &mut dyn Session,
    target: &Target<'_>,
    rows: &[Vec<Value>],
    marks: &[(String, String)],
) -> Result<(u64, String)> {
    let columns = Vec::from_iter(target.columns.iter().chain(&target.added));
    let rows = stage(
        session,
        &columns,
        &Vec::from_iter(rows.iter().map(Vec::as_slice)),
    )
    .await?;
    let pairs = columns
        .iter()
        .map(|b| (target.quoted(&b.column), staged(b)));
    let (names, values) = insert_lists(target, pairs.chain(marks.iter().cloned()));
    let name = &target.name;
    let statement = format!("INSERT INTO {name} {names} SELECT {values} FROM ({rows}) AS s");
    Ok((execute_insert(session, target, &statement).await?, rows))
}

fn insert_lists(
    target: &Target,
    pairs: impl Iterator<Item = (String, String)>,
) -> (String, String) {
    let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
    let overriding = match target.writes_identity() {
        true => target.dialect.syntax().overriding,
        false => "",
    };
    (
        format!("({}){overriding}", joined(names, ", ")),
        joined(values, ", "),
    )
}

async fn execute_insert(
    session: &mut dyn Session,
    target: &Target<'_>,
    statement: &str,
) -> Result<u64> {
    match target.writes_identity() {
        true => {
            session
                .insert_identities(&target.table.target, statement)
                .await
        }
        false => session.execute(statement, &[]).await,
    }
}
