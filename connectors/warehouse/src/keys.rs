//! Finds the live rows of a table whose keys a topic lacks, to retire them or to list them.
//!
//! Invariant: only the server compares keys, in one join with all of the topic's. They come from a
//! local file, so the transaction waits for no other server while they are copied.

use std::time::Duration;

use futures_util::TryStreamExt;
use rowtide_core::warehouse::{Apply, ExtraRows, KeyStream, RetireDecision, StaleRows};
use rowtide_core::{Error, Result};
use tokio::time::timeout;

use crate::column::Binding;
use crate::server::{Session, first_bigint, first_rows, joined, text};
use crate::target::{Target, assignments, not_kept};
use crate::write::{Written, spelling, values};

/// How long an open transaction waits for the next keys.
const KEYS_TIMEOUT: Duration = Duration::from_secs(10);

/// Copies keys to a stage, and returns its query. A key that its column cannot hold is left out.
async fn stage_keys(
    session: &mut dyn Session,
    target: &Target<'_>,
    mut keys: KeyStream<'_>,
) -> Result<String> {
    let columns = target.key();
    let stage = session.create_stage(&columns).await?;
    // The keys have only their own values, in the key's order.
    let compact = Vec::from_iter(columns.iter().enumerate().map(|(index, &binding)| Binding {
        index,
        ..binding.clone()
    }));
    let compact = Vec::from_iter(&compact);
    let late = |_| Error::transient(format!("no keys came from the topic for {KEYS_TIMEOUT:?}"));
    while let Some(mut keys) = timeout(KEYS_TIMEOUT, keys.try_next())
        .await
        .map_err(late)??
    {
        keys.retain_mut(|key| {
            let fits =
                |b: &&Binding| values::fit_value(target, b, &mut key[b.index], &mut 0).is_none();
            compact.iter().all(fits)
        });
        if !keys.is_empty() {
            let rows = Vec::from_iter(keys.iter().map(Vec::as_slice));
            session.fill(&stage, &compact, &rows).await?;
        }
    }
    session.analyze(&stage).await?;
    Ok(stage.rows)
}

fn is_lacking(target: &Target, keys: &str) -> String {
    format!(
        "NOT EXISTS (SELECT 1 FROM ({keys}) AS s WHERE {})",
        target.same_key()
    )
}

fn may_retire(target: &Target) -> String {
    format!("{} AND {}", target.is_live("t"), not_kept(target.table))
}

fn is_stale(target: &Target, keys: &str) -> String {
    format!("{} AND {}", may_retire(target), is_lacking(target, keys))
}

fn key_list(target: &Target) -> String {
    joined(target.key().into_iter().map(|b| target.stored(b)), ", ")
}

/// What follows the select list of a query for the keys that several rows have. A dimension's
/// inactive rows count, because a merge would make them all active.
fn repeated_keys(target: &Target) -> Option<String> {
    let groups = target.key().into_iter().flat_map(|binding| {
        let stored = target.stored(binding);
        let mut parts = target.dialect.exact(&binding.column, &stored);
        parts.retain(|part| *part != stored);
        [stored].into_iter().chain(parts)
    });
    let counted = match target.table.apply {
        Apply::History => target.is_live("t"),
        _ => format!("{} IS NOT NULL", target.stored(target.key()[0])),
    };
    (!target.has_unique_key()).then(|| {
        format!(
            "FROM {} AS t WHERE {counted} AND {} GROUP BY {} HAVING COUNT(*) > 1",
            target.name,
            not_kept(target.table),
            joined(groups, ", ")
        )
    })
}

async fn count(session: &mut dyn Session, target: &Target<'_>, rows: &str) -> Result<u64> {
    let query = format!("SELECT {} {rows}", target.dialect.syntax().count);
    Ok(first_bigint(&session.query(&query, &[]).await?).map_or(0, i64::unsigned_abs))
}

async fn first_keys(
    session: &mut dyn Session,
    target: &Target<'_>,
    rows: &str,
    count: u64,
) -> Result<Vec<Vec<Option<String>>>> {
    let (key, order) = (target.key_as_text(|b| target.stored(b)), key_list(target));
    let query = format!("SELECT {key} {rows} ORDER BY {order} {}", first_rows(count));
    let rows = session.query(&query, &[]).await?.into_iter();
    Ok(rows
        .map(|row| row.into_iter().map(text).collect())
        .collect())
}

pub async fn retire(
    session: &mut dyn Session,
    target: &Target<'_>,
    keys: KeyStream<'_>,
    decide: RetireDecision<'_>,
    checks_spelling: bool,
) -> Result<Written> {
    if let Some(rows) = repeated_keys(target)
        && let Some(key) = first_keys(session, target, &rows, 1).await?.pop()
    {
        return Err(Error::permanent(format!(
            "it has several rows for key ({}). Delete all but one, or set apply = \"history\" if \
             they are versions",
            values::describe_key(target, key.into_iter().flatten())
        )));
    }
    let keys = stage_keys(session, target, keys).await?;
    if checks_spelling {
        spelling::check(session, target, &keys).await?;
    }
    let (name, is_stale) = (&target.name, is_stale(target, &keys));
    let rows = format!("FROM {name} AS t WHERE {is_stale}");
    let mut stale = StaleRows::default();
    if target.can_retire() {
        stale.count = count(session, target, &rows).await?;
    }
    if stale.count > 0 {
        let live = format!("FROM {name} AS t WHERE {}", may_retire(target));
        stale.among = count(session, target, &live).await?;
    }
    if !decide(stale)? || stale.count == 0 {
        return Ok(Written::default());
    }
    let key = first_keys(session, target, &rows, 1).await?.pop();
    let key = key.and_then(|key| key.into_iter().collect());
    let mut set = target.marks(false);
    if let [from, to, _] = &target.added[..] {
        let (from, now) = (target.stored(from), target.now(&to.column));
        let end = format!("CASE WHEN {from} > {now} THEN {from} ELSE {now} END");
        set.push((target.quoted(&to.column), end));
    }
    let statement = match target.table.apply {
        Apply::Mirror => target.dialect.delete(name, &is_stale),
        _ => target.dialect.update(name, &assignments(&set), &is_stale),
    };
    let rows = session.execute(&statement, &[]).await?;
    Ok(Written { rows, key })
}

pub async fn extra_rows(
    session: &mut dyn Session,
    target: &Target<'_>,
    keys: KeyStream<'_>,
    changed: KeyStream<'_>,
    listed_max: u64,
) -> Result<ExtraRows> {
    let (keys, list) = (stage_keys(session, target, keys).await?, key_list(target));
    let is_stale = match target.can_retire() {
        true => is_stale(target, &keys),
        false => "1 = 0".into(),
    };
    let mut query = format!("SELECT {list} FROM {} AS t WHERE {is_stale}", target.name);
    if let Some(rows) = repeated_keys(target) {
        query += &format!(" UNION ALL SELECT {list} {rows}");
    }
    let suspects = format!("FROM {} AS t", session.materialize(&query).await?);
    if count(session, target, &suspects).await? == 0 {
        return Ok(ExtraRows::default());
    }
    let changed = stage_keys(session, target, changed).await?;
    let rows = format!("{suspects} WHERE {}", is_lacking(target, &changed));
    let mut extra = ExtraRows {
        count: count(session, target, &rows).await?,
        keys: Vec::new(),
    };
    if extra.count > 0 && listed_max > 0 {
        extra.keys = first_keys(session, target, &rows, listed_max.min(extra.count)).await?;
    }
    Ok(extra)
}
