//! Writes a batch to a history: it looks up each key's last version, and then closes and adds rows.

use std::collections::HashMap;

use rowtide_core::warehouse::{Change, WriteMode};
use rowtide_core::{ColumnType, Error, Result, TICKS_PER_MICRO, Value};

use super::merge::{self, Written};
use super::spelling;
use super::versions::{End, Last, steps};
use crate::capacity::Capacity;
use crate::column::{Binding, Column, Role, field};
use crate::server::{Session, bigint, stage, text};
use crate::target::{Flag, Target, assignments, staged};

struct History<'a> {
    target: &'a Target<'a>,
    flag: &'a Flag,
    from: &'a Binding,
    to: &'a Binding,
    position: &'a Binding,
    /// Whether the changes are a reconcile's deletes, from which `keep_where` spares rows.
    spares_kept: bool,
}

pub async fn write(
    session: &mut dyn Session,
    target: &Target<'_>,
    changes: &[Change],
    mode: WriteMode,
    checks_spelling: bool,
) -> Result<Written> {
    let (Some(flag), [from, to, position]) = (&target.flag, &target.added[..]) else {
        return Err(Error::stale("its columns changed during a batch"));
    };
    let history = History {
        target,
        flag,
        from,
        to,
        position,
        spares_kept: mode == WriteMode::LastValues && changes.iter().all(Change::is_delete),
    };
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for (i, change) in changes.iter().enumerate() {
        by_key.entry(&change.key[..]).or_default().push(i);
    }
    let mut by_key = Vec::from_iter(by_key.into_values());
    by_key.sort_unstable();
    let lasts = history
        .last_versions(session, changes, &by_key, checks_spelling)
        .await?;

    let have_same_values = |a: &Change, b: &Change| {
        (target.columns.iter()).all(|binding| a.values[binding.index] == b.values[binding.index])
    };
    let row = |change: &Change, from: Option<i64>, end: Option<End>, position: Option<&String>| {
        let (to, deleted_at) = end.map_or((None, None), |end| (Some(end.time), end.position));
        let [from, to] = [from, to].map(|time| time.map_or(Value::Null, Value::Timestamp));
        let position = deleted_at
            .or(position.cloned())
            .map_or(Value::Null, Value::Text);
        [&change.values[..], &[from, to, position]].concat()
    };
    let (mut reopened, mut closed, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for places in by_key {
        let equals_last = |i: &usize| lasts.get(i).is_some_and(|(_, equals)| *equals);
        let own = Vec::from_iter(places.iter().map(|i| (&changes[*i], equals_last(i))));
        let last = lasts.get(&places[0]).map(|(last, _)| last);
        // Nothing tells which events another tool's versions came from.
        if mode == WriteMode::Reread && last.is_some_and(|last| last.position.is_none()) {
            continue;
        }
        let steps = steps(last, &own, mode != WriteMode::LastValues, have_same_values);
        if steps.reopens {
            reopened.push(row(
                own[0].0,
                None,
                None,
                last.and_then(|l| l.position.as_ref()),
            ));
        }
        closed.extend(steps.closes.map(|end| row(own[0].0, None, Some(end), None)));
        for version in steps.versions {
            let change = own[version.change].0;
            added.push(row(
                change,
                Some(version.from),
                version.end,
                change.position.as_ref(),
            ));
        }
    }

    let mut written = Written::default();
    history.reopen(session, &reopened, &mut written).await?;
    history.close(session, &closed, &mut written).await?;
    history.add(session, &added, &mut written).await?;
    Ok(written)
}

impl History<'_> {
    /// For each change, its key's last version and whether that has the change's values. A key
    /// without a current version has all its closed ones searched, so that is done only for its
    /// first change and its first live one.
    async fn last_versions(
        &self,
        session: &mut dyn Session,
        changes: &[Change],
        by_key: &[Vec<usize>],
        checks_spelling: bool,
    ) -> Result<HashMap<usize, (Last, bool)>> {
        let (target, dialect) = (self.target, self.target.dialect);
        let unmarked = |change: &Change| [&change.values[..], &[Value::Long(0)]].concat();
        let mut rows = Vec::from_iter(changes.iter().map(unmarked));
        for places in by_key {
            let first_live = places.iter().find(|i| !changes[**i].is_delete());
            for i in places.first().into_iter().chain(first_live) {
                rows[*i][target.width] = Value::Long(1);
            }
        }
        let column = Column {
            declared: "bigint".into(),
            capacity: Capacity::integer(0, 1),
            collation: None,
            ..self.position.column.clone()
        };
        let is_first = Binding::new(
            target.width,
            field("", ColumnType::Long, ""),
            column,
            Role::Added,
        );
        let columns = Vec::from_iter(target.columns.iter().chain([&is_first]));
        let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
        let rows = stage(session, &columns, &rows).await?;
        if checks_spelling {
            spelling::check(session, target, &rows).await?;
        }

        let select = |is_current: u8, time: &Binding| {
            format!(
                "SELECT s.n, {is_current} AS is_current, {} AS place, {} AS micros, \
                 CASE WHEN {} THEN 0 ELSE 1 END AS is_equal FROM ({rows}) AS s JOIN {} AS t ON {}",
                target.stored(self.position),
                dialect.micros(&target.stored(time)),
                target.values_differ(&columns),
                target.name,
                target.same_key(),
            )
        };
        let query = format!(
            "SELECT n, CAST(MAX(is_current) AS bigint), MAX(place), MAX(micros), \
             CAST(MAX(is_equal) AS bigint), MAX(CASE WHEN is_equal = 1 THEN place END) \
             FROM ({} WHERE {} UNION ALL {} WHERE {} = 1 \
             AND NOT EXISTS (SELECT 1 FROM {} AS u WHERE {} AND {})) AS v GROUP BY n",
            select(1, self.from),
            target.is_live("t"),
            select(0, self.to),
            staged(&is_first),
            target.name,
            target.same_key_as("u", staged),
            target.is_live("u"),
        );
        let last = |row: Vec<Value>| {
            let [n, is_current, position, micros, is_equal, equal_at] = row.try_into().ok()?;
            let is_current = bigint(&is_current)? == 1;
            let is_equal = bigint(&is_equal)? == 1 && (is_current || equal_at == position);
            let last = Last {
                position: text(position).map(|position| position.trim_end().to_owned()),
                time: bigint(&micros).map_or(i64::MIN, |n| n.saturating_mul(TICKS_PER_MICRO)),
                is_current,
            };
            Some((bigint(&n)? as usize, (last, is_equal)))
        };
        let rows = session.query(&query, &[]).await?;
        Ok(rows.into_iter().filter_map(last).collect())
    }

    async fn reopen(
        &self,
        session: &mut dyn Session,
        rows: &[Vec<Value>],
        written: &mut Written,
    ) -> Result<()> {
        let target = self.target;
        let condition = format!(
            "{} = {}",
            target.stored(self.position),
            staged(self.position)
        );
        let mut set = target.marks(true);
        set.push((target.quoted(&self.to.column), "NULL".into()));
        self.update(session, rows, &condition, &set, written).await
    }

    async fn close(
        &self,
        session: &mut dyn Session,
        rows: &[Vec<Value>],
        written: &mut Written,
    ) -> Result<()> {
        let target = self.target;
        let position = format!(
            "COALESCE({}, {})",
            staged(self.position),
            target.stored(self.position)
        );
        let mut set = target.marks(false);
        set.push((target.quoted(&self.to.column), staged(self.to)));
        set.push((target.quoted(&self.position.column), position));
        self.update(session, rows, &target.is_live("t"), &set, written)
            .await
    }

    async fn update(
        &self,
        session: &mut dyn Session,
        rows: &[Vec<Value>],
        condition: &str,
        set: &[(String, String)],
        written: &mut Written,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let target = self.target;
        let columns = [target.key(), vec![self.to, self.position]].concat();
        let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
        let mut rows = stage(session, &columns, &rows).await?;
        if self.spares_kept {
            rows = target.without_kept(rows);
        }
        let statement = format!(
            "MERGE INTO {} AS t USING ({rows}) AS s ON {} AND {condition} \
             WHEN MATCHED THEN UPDATE SET {};",
            target.name,
            target.same_key(),
            assignments(set)
        );
        written.rows += session.execute(&statement, &[]).await?;
        written.key = merge::key_of(session, target, &rows, "0").await?;
        Ok(())
    }

    async fn add(
        &self,
        session: &mut dyn Session,
        rows: &[Vec<Value>],
        written: &mut Written,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (
            target,
            Flag {
                column,
                live,
                retired,
            },
        ) = (self.target, self.flag);
        let flag = format!(
            "CASE WHEN {} IS NULL THEN {live} ELSE {retired} END",
            staged(self.to)
        );
        let (count, rows) =
            merge::insert(session, target, rows, &[(target.quoted(column), flag)]).await?;
        written.rows += count;
        written.key = merge::key_of(session, target, &rows, "0").await?;
        Ok(())
    }
}
