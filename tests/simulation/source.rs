//! [`Source`] over the model database.
//!
//! A read looks at the database anew for each batch, so writes and cleanup change it under way,
//! and raise no error.

use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use rowtide_core::{
    self as core, Capture, CaptureId, ChangeQuery, ChangeRange, ChangeRow, Column, ColumnType,
    Cursor, Description, Error, Feed, LoadEnd, Lsn, MaxPositions, Mode, Point, RangeEnd, RangeRead,
    Result, RowBatch, RowKind, RowStream, Source, SqlType, TableFacts, TableName, TableSchema,
    Value,
};

use super::database::{Change, Database, Instance, Key, Stamp, commit_at, lsn, net, point};
use super::process::Process;
use super::{table_index, table_name};

pub struct Server(pub Arc<Process>);

/// Where a row sorts in its read.
type Place = (u64, i64);
type Rows = Vec<(Place, ChangeRow)>;

pub fn capture_id(feed: Feed, instance: Instance) -> CaptureId {
    match feed {
        Feed::Cdc => CaptureId::Instance {
            name: format!("from_{}", instance.created),
            created: instance.created.to_string(),
        },
        Feed::Tracking => CaptureId::Tracking {
            begin_version: instance.created.cast_signed(),
        },
    }
}

fn find(database: &Database, watch: &ChangeRange) -> Result<(usize, Instance)> {
    let index = table_index(&watch.table);
    let table = &database.tables[index];
    let mut instances = table.instances.iter().copied();
    // CHANGETABLE names the table, so it reads whichever run of tracking there is now.
    let found = instances
        .find(|i| table.feed == Feed::Tracking || capture_id(table.feed, *i) == watch.capture);
    Ok((index, found.ok_or_else(|| Error::stale("error 208"))?))
}

fn changes<'a>(database: &'a Database, watch: &ChangeRange) -> Result<&'a [Change]> {
    let (table, instance) = find(database, watch)?;
    let to = match watch.to.feed() {
        Feed::Cdc => commit_at(watch.to),
        Feed::Tracking => u64::MAX,
    };
    Ok(database.changes(table, instance, commit_at(watch.after), to))
}

fn row(kind: RowKind, commit: Option<Point>, key: Key, stamp: Option<Stamp>) -> ChangeRow {
    ChangeRow {
        kind,
        commit,
        commit_ms: None,
        change_lsn: None,
        changed: None,
        values: vec![
            Value::Int(key),
            stamp.map_or(Value::Unavailable, Value::Long),
        ],
    }
}

fn change_rows(database: &Database, read: &RangeRead) -> Result<Rows> {
    let (changes, feed) = (changes(database, &read.range)?, read.range.to.feed());
    let mut rows = Rows::new();
    let mut add = |change: &Change, order: i64, kind, stamp| {
        let commit = Some(point(feed, change.commit));
        rows.push(((change.commit, order), row(kind, commit, change.key, stamp)));
    };
    if let ChangeQuery::All { old_images } = read.query {
        for commit in changes.chunk_by(|a, b| a.commit == b.commit) {
            for (order, change) in (0..).zip(commit) {
                match (change.before, change.after) {
                    (before, None) => add(change, order, RowKind::Delete, before),
                    (None, after) => add(change, order, RowKind::Insert, after),
                    (before, after) => {
                        if old_images {
                            add(change, order, RowKind::Before, before);
                        }
                        add(change, order, RowKind::Upsert, after);
                    }
                }
            }
        }
        return Ok(rows);
    }
    let to = commit_at(read.range.to);
    for change in net(changes).iter().filter(|change| change.commit <= to) {
        let order = change.key.into();
        match (change.before, change.after) {
            (_, None) if feed == Feed::Tracking => add(change, order, RowKind::Delete, None),
            (None, None) => {}
            (before, None) => add(change, order, RowKind::Delete, before),
            (None, after) if read.query != ChangeQuery::Net(Mode::NetWithMerge) => {
                add(change, order, RowKind::Insert, after);
            }
            (_, after) => add(change, order, RowKind::Upsert, after),
        }
    }
    Ok(rows)
}

/// The net function checks its range once, before it takes any row.
fn check_range(database: &Database, read: &RangeRead) -> Result<()> {
    let ChangeRange { after, to, .. } = read.range;
    let (_, instance) = find(database, &read.range)?;
    let is_held = database
        .min_position(Feed::Cdc, instance)
        .is_some_and(|min_position| min_position <= after)
        && to <= point(Feed::Cdc, database.captured);
    match read.query {
        ChangeQuery::Net(_) if !is_held => Err(Error::stale("error 313")),
        _ => Ok(()),
    }
}

fn place_of(cursor: Option<&Cursor>) -> Option<Place> {
    cursor.map(|cursor| (cursor[0].parse().unwrap(), cursor[1].parse().unwrap()))
}

/// The next batch of `rows`, and moves `place` past it.
fn next_batch(rows: Rows, place: &mut Option<Place>, batch_bytes: usize, most: usize) -> RowBatch {
    let start = *place;
    let unread = rows.into_iter().filter(|(at, _)| Some(*at) > start);
    let mut unread = unread.take(most).peekable();
    let (mut rows, mut weight) = (Vec::<ChangeRow>::new(), 0);
    while let Some((at, row)) = unread.next_if(|(at, next)| {
        let belongs_to_last = rows.last().is_some_and(|last| {
            let is_deferred_update = last.kind == RowKind::Delete
                && last.commit == next.commit
                && last.has_same_key(next, &[0]);
            is_deferred_update || Some(*at) == *place
        });
        weight < batch_bytes || belongs_to_last
    }) {
        (weight, *place) = (weight + row.weight(), Some(at));
        rows.push(row);
    }
    let cursor = place.filter(|_| !rows.is_empty());
    RowBatch {
        cursor: cursor.map_or(vec![], |(a, b)| vec![a.to_string(), b.to_string()]),
        last: unread.peek().is_none(),
        rows,
    }
}

fn column(name: &str, kind: ColumnType, sql: &str) -> Column {
    Column {
        name: name.into(),
        kind,
        sql: SqlType {
            base: sql.into(),
            declared: sql.into(),
            collation: None,
            max_bytes: Some(8),
        },
        nullable: false,
        default: None,
        mask_ordinal: None,
        retyping: false,
    }
}

#[async_trait]
impl Source for Server {
    async fn database(&self) -> Result<core::Database> {
        let look = self.0.call("database", |world| {
            Ok(core::Database {
                name: "model".into(),
                fork: None,
                cdc_enabled: true,
                snapshot_allowed: world.database.snapshot_allowed,
                read_only: false,
                utc_offset_minutes: 0,
            })
        });
        look.await
    }

    async fn max_positions(&self, feeds: &[Feed]) -> Result<MaxPositions> {
        let look = self.0.call("heads", |world| {
            let max_position =
                |feed| Some(world.database.max_position(feed)).filter(|_| feeds.contains(&feed));
            Ok(MaxPositions {
                lsn: max_position(Feed::Cdc)
                    .filter(|max_position| *max_position > 0)
                    .map(lsn),
                version: max_position(Feed::Tracking).map(u64::cast_signed),
            })
        });
        look.await
    }

    async fn table_names(&self) -> Result<Vec<TableName>> {
        let look = self.0.call("table_names", |world| {
            Ok((0..world.database.tables.len()).map(table_name).collect())
        });
        look.await
    }

    async fn catalog(&self, feed: Feed, object_id: Option<i32>) -> Result<Vec<TableFacts>> {
        let look = self.0.call("catalog", |world| {
            let database = &world.database;
            let capture = |instance: &Instance| Capture {
                id: capture_id(feed, *instance),
                min_position: database.min_position(feed, *instance),
                supports_net: feed == Feed::Cdc,
            };
            let tables = (0..).zip(&database.tables).filter(|(id, table)| {
                table.feed == feed && object_id.is_none_or(|wanted| wanted == *id)
            });
            let facts = tables.map(|(object_id, table)| TableFacts {
                name: table_name(object_id as usize),
                object_id,
                modified: String::new(),
                captures: table.instances.iter().map(capture).collect(),
            });
            Ok(facts.collect())
        });
        look.await
    }

    async fn probe(&self, watches: &[ChangeRange]) -> Result<Vec<bool>> {
        let look = self.0.call("probe", |world| {
            let is_quiet = |watch| changes(&world.database, watch).is_ok_and(<[_]>::is_empty);
            Ok(watches.iter().map(is_quiet).collect())
        });
        look.await
    }

    async fn describe(&self, table: &TableFacts, _: &CaptureId) -> Result<Description> {
        let panics_on = self.0.world().panics_on;
        assert!(panics_on != Some(table_index(&table.name)), "a planted bug");
        let description = Description {
            schema: TableSchema {
                name: table.name.clone(),
                columns: vec![
                    column("id", ColumnType::Int, "int"),
                    column("stamp", ColumnType::Long, "bigint"),
                ],
                key: vec![0],
                identity: vec![0],
            },
            omitted: vec![],
            unreliable_columns: vec![],
            warnings: vec![],
            unique_keys: vec![],
        };
        self.0.call("describe", |_| Ok(description)).await
    }

    async fn range_end(&self, watch: &ChangeRange, changes_max: u32) -> Result<RangeEnd> {
        if let Point::Version(after) = watch.after {
            let to = watch.to.min(Point::Version(after + i64::from(changes_max)));
            return Ok(RangeEnd { to, empty: false });
        }
        let look = self.0.call("bound", |world| {
            let changes = changes(&world.database, watch)?;
            let last = changes.get(changes_max as usize - 1);
            Ok(RangeEnd {
                to: last.map_or(watch.to, |change| point(Feed::Cdc, change.commit)),
                empty: changes.is_empty(),
            })
        });
        look.await
    }

    fn read_changes(&self, read: RangeRead) -> RowStream {
        let process = self.0.clone();
        Box::pin(try_stream! {
            process.travel("read_changes", "request").await?;
            let checked = check_range(&process.world().database, &read);
            checked?;
            let is_snapshot = read.query == ChangeQuery::Tracked { snapshot: true };
            let snapshot = is_snapshot.then(|| change_rows(&process.world().database, &read));
            let mut place = place_of(read.resume.as_ref());
            loop {
                let rows = process.call("change rows", |world| {
                    snapshot.clone().unwrap_or_else(|| change_rows(&world.database, &read))
                });
                let batch = next_batch(rows.await?, &mut place, read.batch_bytes, usize::MAX);
                let last = batch.last;
                yield batch;
                if last {
                    break;
                }
            }
        })
    }

    fn read_table(
        &self,
        table: Arc<TableSchema>,
        after: Option<Cursor>,
        rows_max: u32,
        batch_bytes: usize,
    ) -> RowStream {
        let (process, index) = (self.0.clone(), table_index(&table.name));
        let load_row = |(key, stamp): (&Key, &Stamp)| {
            let row = row(RowKind::Load, None, *key, Some(*stamp));
            ((0, i64::from(*key)), row)
        };
        Box::pin(try_stream! {
            let (mut place, mut rows_left) = (place_of(after.as_ref()), rows_max as usize);
            loop {
                let rows = process.call("table rows", |world| {
                    Ok(world.database.tables[index].rows.iter().map(load_row).collect())
                });
                let batch = next_batch(rows.await?, &mut place, batch_bytes, rows_left);
                rows_left -= batch.rows.len();
                let last = batch.last;
                yield batch;
                if last {
                    break;
                }
            }
        })
    }

    async fn estimate_rows(&self, _: i32) -> Result<u64> {
        // Statistics can be as wrong as this, and nothing but progress may depend on them.
        self.0.call("estimate_rows", |_| Ok(0)).await
    }

    async fn mark_load_end(&self, feed: Feed) -> Result<LoadEnd> {
        let look = self.0.call("mark_load_end", |world| match feed {
            Feed::Cdc => Ok(LoadEnd::Clock(world.now_ms().to_string())),
            Feed::Tracking => Ok(LoadEnd::Point(point(feed, world.database.newest()))),
        });
        look.await
    }

    async fn first_commit_after(&self, after: Lsn, clock: &str) -> Result<Option<Lsn>> {
        let (after, time_ms) = (commit_at(Point::Lsn(after)), clock.parse().unwrap());
        let look = self.0.call("first_commit_after", |world| {
            Ok(world.database.first_captured_after(after, time_ms).map(lsn))
        });
        look.await
    }
}
