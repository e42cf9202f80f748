//! Decides which versions one key's changes add to a history.
//!
//! Invariant: where a batch ends makes no difference, and applying a change again adds nothing. A
//! version never begins before the one that it follows.

use rowtide_core::TICKS_PER_MILLI;
use rowtide_core::warehouse::Change;

/// A key's last version in the table.
pub struct Last {
    pub is_current: bool,
    /// The position of the event that began it, or of the delete that closed it.
    pub position: Option<String>,
    /// When it began if it is current, and otherwise when it ended, in ticks.
    pub time: i64,
}

#[derive(Debug, PartialEq)]
pub struct End {
    pub time: i64,
    /// The position of the delete, if that is what ended the version.
    pub position: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Version {
    /// The place of its change among those that were given.
    pub change: usize,
    pub from: i64,
    pub end: Option<End>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    /// The last version was closed by a delete that has turned out to be half of an update, and the
    /// update changed nothing.
    pub reopens: bool,
    /// The end of the table's current version.
    pub closes: Option<End>,
    pub versions: Vec<Version>,
}

/// Each change comes with whether it has the values of `last`. With `skips_repeats`, a change from
/// before the last position adds nothing.
pub fn steps(
    last: Option<&Last>,
    changes: &[(&Change, bool)],
    skips_repeats: bool,
    have_same_values: impl Fn(&Change, &Change) -> bool,
) -> Steps {
    let stored_position = last.and_then(|last| last.position.as_deref());
    let mut newest = stored_position.filter(|_| skips_repeats);
    let fresh = changes.iter().enumerate().filter(|(_, (change, _))| {
        let position = change.position.as_deref();
        let is_repeat = position.is_some() && position < newest;
        newest = newest.max(position);
        !is_repeat
    });
    let mut fresh = Vec::from_iter(fresh).into_iter().peekable();

    let mut steps = Steps::default();
    let mut is_open = last.is_some_and(|last| last.is_current);
    let mut time = last.map_or(i64::MIN, |last| last.time);
    while let Some((place, &(change, equals_last))) = fresh.next() {
        let position = change.position.as_deref();
        let equals_newest = match steps.versions.last() {
            Some(version) => have_same_values(changes[version.change].0, change),
            None => equals_last,
        };
        if change.is_delete() {
            let next = fresh.peek().map(|(_, (next, _))| next);
            if next.is_some_and(|n| !n.is_delete() && same_commit(n.position.as_deref(), position))
            {
                continue;
            }
        } else if is_open && equals_newest {
            continue;
        } else if equals_newest
            && steps == Steps::default()
            && same_commit(stored_position, position)
        {
            (steps.reopens, is_open) = (true, true);
            continue;
        }
        time = time.max(change.time_ms.saturating_mul(TICKS_PER_MILLI));
        if is_open {
            let position = change.position.clone().filter(|_| change.is_delete());
            let end = steps
                .versions
                .last_mut()
                .map_or(&mut steps.closes, |v| &mut v.end);
            *end = Some(End { time, position });
        }
        is_open = !change.is_delete();
        if is_open {
            steps.versions.push(Version {
                change: place,
                from: time,
                end: None,
            });
        }
    }
    steps
}

/// A position ends with the event's number within its commit.
fn same_commit(a: Option<&str>, b: Option<&str>) -> bool {
    let [a, b] = [a, b].map(|position| Some(position?.rsplit_once('-')?.0));
    a.is_some() && a == b
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use rowtide_core::{Op, Value};

    use super::*;

    /// A value, its start, its end and its position.
    type Row = (Value, i64, Option<i64>, Option<String>);

    fn apply(table: &mut Vec<Row>, changes: &[Change]) {
        let last = table.last().map(|(_, from, to, position)| Last {
            is_current: to.is_none(),
            position: position.clone(),
            time: to.unwrap_or(*from),
        });
        let equals = |change: &Change| table.last().is_some_and(|row| row.0 == change.values[0]);
        let changes = Vec::from_iter(changes.iter().map(|change| (change, equals(change))));
        let steps = steps(last.as_ref(), &changes, true, |a, b| a.values == b.values);
        let close = |table: &mut Vec<Row>, end: Option<End>| {
            if let (Some(end), Some(row)) = (end, table.last_mut()) {
                (row.2, row.3) = (Some(end.time), end.position.or(row.3.take()));
            }
        };
        if steps.reopens {
            table.last_mut().unwrap().2 = None;
        }
        close(table, steps.closes);
        for version in steps.versions {
            let change = changes[version.change].0;
            table.push((
                change.values[0].clone(),
                version.from,
                None,
                change.position.clone(),
            ));
            close(table, version.end);
        }
    }

    /// Commits of one key. Some are a delete and an insert, and the clock sometimes goes back.
    fn events(random: &mut StdRng) -> Vec<Change> {
        let (mut events, mut exists) = (Vec::new(), false);
        for commit in 10..10 + random.random_range(1..12) {
            let ops: &[Op] = match (exists, random.random_range(0..3)) {
                (false, _) => &[Op::Insert],
                (true, 0) => &[Op::Update],
                (true, 1) => &[Op::Delete],
                (true, _) => &[Op::Delete, Op::Insert],
            };
            exists = ops != [Op::Delete];
            events.extend(ops.iter().zip(0..).map(|(op, ordinal)| Change {
                op: *op,
                key: Vec::new(),
                position: Some(format!("1-{commit}-{ordinal}")),
                time_ms: commit - 3 * (commit % 2),
                values: vec![Value::Int(random.random_range(0..2))],
            }));
        }
        events
    }

    #[test]
    fn batch_ends_and_repeats_change_no_version() {
        let versions =
            |table: &[Row]| Vec::from_iter(table.iter().map(|r| (r.0.clone(), r.2.is_none())));
        for seed in 0..2000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (events, mut whole, mut split) = (events(random), Vec::new(), Vec::new());
            apply(&mut whole, &events);
            let mut done = 0;
            while done < events.len() {
                let from = random.random_range(0..=done);
                done = random.random_range(done + 1..=events.len());
                let size = random.random_range(1..4);
                events[from..done]
                    .chunks(size)
                    .for_each(|batch| apply(&mut split, batch));
            }

            assert_eq!(versions(&split), versions(&whole), "seed {seed}");
            let last = events.last().unwrap();
            let current = split.last().filter(|row| row.2.is_none()).map(|row| &row.0);
            assert_eq!(
                current,
                (!last.is_delete()).then(|| &last.values[0]),
                "seed {seed}"
            );
            let times = split
                .iter()
                .flat_map(|row| [row.1, row.2.unwrap_or(i64::MAX)]);
            assert!(times.is_sorted(), "seed {seed}");
        }
    }
}
