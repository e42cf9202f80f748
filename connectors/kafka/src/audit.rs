//! Compares what a table holds with what replaying its topic gives.
//!
//! Invariant: keys are matched by their encoded bytes alone, as compaction matches them. An audit
//! only reads: it registers no schema and makes no topic.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_core::{ColumnType, Error, Event, Layout, ReadMode, Result, TableSchema, Value};
use serde_json::Value as Json;

use crate::Kafka;
use crate::avro::{self, KeyReader, Plan, RowReader};
use crate::cluster::{Cluster, blocking, blocking_stream};
use crate::foreign::ForeignKeys;
use crate::inspect::{self, Keying};
use crate::range::Record;
use crate::registry::Registry;
use crate::replay::{LastValues, check_key};
use crate::{consume, takeover, topics};

const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// What is known of a key. It follows the key's bytes, so that its facts sort together.
#[derive(Clone, Copy)]
enum Fact {
    Suspect,
    Topic,
    Table,
    Changing,
}

/// A key's facts. A row is its digest, and is empty where there is no row.
type Facts = [Option<Vec<u8>>; 4];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// In the table, and not in the topic.
    Missing,
    Extra,
    /// In both, with other values in these columns.
    Different(Vec<String>),
    /// It changed again after the point of comparison, so nothing can be said.
    Changing,
}

pub struct Audit {
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    plan: Plan,
    database: String,
    topic: String,
    key_id: u32,
    key_schema: Schema,
    /// `None` for an id that the registry lacks, or whose schema is not Avro.
    value_schemas: HashMap<u32, Option<Schema>>,
    allows_omitted: bool,
    /// Each partition has been read up to here.
    read_to: Vec<i64>,
    facts: LastValues,
    is_narrowed: bool,
    table_keys: u64,
}

impl Kafka {
    /// Why replaying these topics would not give a table, if it would not.
    pub async fn why_unverifiable(&self, layout: &Layout) -> Result<Option<String>> {
        let reason = match &layout.topics[..] {
            _ if layout.key_schema_ids.is_empty() => "it has no key to compare rows by".into(),
            [topic] => match topics::settings(&self.cluster, topic).await? {
                Some(settings) if settings.can_expire() => format!(
                    "topic {topic} expires old events by its retention. Set cleanup.policy=compact on it"
                ),
                _ => return Ok(None),
            },
            _ => "its events are split over {op} topics, which have no order between them".into(),
        };
        Ok(Some(reason))
    }

    /// With `allows_omitted`, a value that an event lists as unavailable is no difference.
    pub async fn audit(
        &self,
        table: Arc<TableSchema>,
        database: &str,
        layout: &Layout,
        allows_omitted: bool,
    ) -> Result<Audit> {
        let options = &self.cluster.options;
        let format = layout.format.parse().unwrap_or(options.format);
        let plan = Plan::of(options, format, table, database)?;
        let (topic, partitions) = (layout.topics[0].clone(), layout.partitions[0]);
        inspect::check_unchanged(&self.cluster, &topic, partitions).await?;
        let keying = Keying::of(layout, &topic);
        let key = takeover::inspect_key(&self.cluster, &self.registry, &plan, &topic, keying);
        let (key_id, key_schema) = (key.await?.and_then(|key| Some((key.id?, key.schema))))
            .ok_or_else(|| Error::permanent("it has lost the key that its topic has"))?;
        Ok(Audit {
            cluster: self.cluster.clone(),
            registry: self.registry.clone(),
            key_schema: avro::parse_schema(&key_schema)?,
            value_schemas: HashMap::new(),
            read_to: vec![0; partitions.unsigned_abs() as usize],
            facts: LastValues::default(),
            is_narrowed: false,
            table_keys: 0,
            plan,
            database: database.to_owned(),
            topic,
            key_id,
            allows_omitted,
        })
    }
}

impl Audit {
    /// Takes each event as the newest word on what the table holds.
    pub fn expect(&mut self, events: &[Event]) -> Result<()> {
        events.iter().try_for_each(|event| {
            let row = event.after.as_ref().map(|row| self.plan.digest(row));
            let key = self.key_of(event)?;
            note(&mut self.facts, key, Fact::Table, &row.unwrap_or_default())
        })
    }

    /// Leaves the events' keys out of the comparison.
    pub fn excuse(&mut self, events: &[Event]) -> Result<()> {
        events.iter().try_for_each(|event| {
            let key = self.key_of(event)?;
            note(&mut self.facts, key, Fact::Changing, &[])
        })
    }

    fn key_of(&self, event: &Event) -> Result<Vec<u8>> {
        let mut key = avro::header(self.key_id).to_vec();
        self.plan.write_key(&mut key, event.row()).map(|()| key)
    }

    /// Reads on to the topic's present end, and tells `progress` the offsets passed and to pass.
    pub async fn read_topic(&mut self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        let (cluster, topic, partitions) = (
            self.cluster.clone(),
            self.topic.clone(),
            self.read_to.len() as i32,
        );
        let ends = blocking(move || consume::true_ends(&cluster, &topic, partitions)).await?;
        let sum = |offsets: &[i64]| offsets.iter().sum::<i64>().unsigned_abs();
        let mut batches = self.unread_records();
        while let Some(records) = batches.try_next().await? {
            self.take_records(&records).await?;
            progress(sum(&self.read_to), sum(&ends));
        }
        Ok(())
    }

    fn unread_records(&self) -> BoxStream<'static, Result<Vec<Record<Vec<u8>>>>> {
        let (cluster, topic, from) = (
            self.cluster.clone(),
            self.topic.clone(),
            self.read_to.clone(),
        );
        blocking_stream(1, move |outlet| {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            consume::read_committed_from(
                &cluster,
                &topic,
                &from,
                ReadMode::AwaitTransactions,
                |record| {
                    bytes += record.value.map_or(0, <[u8]>::len);
                    batch.push(record.detach());
                    if batch.len() >= BATCH_RECORDS || bytes >= BATCH_BYTES {
                        bytes = 0;
                        outlet.send(std::mem::take(&mut batch))?;
                    }
                    Ok(())
                },
            )?;
            outlet.send(batch)
        })
    }

    async fn take_records(&mut self, records: &[Record<Vec<u8>>]) -> Result<()> {
        for (id, _) in records
            .iter()
            .filter_map(|record| avro::split_header(record.value.as_ref()?))
        {
            if !self.value_schemas.contains_key(&id) {
                let schema = avro::fetch_schema(&self.registry, id).await?;
                self.value_schemas.insert(id, schema.ok());
            }
        }
        let reader = |(id, schema): (&u32, _)| {
            let schema = Option::as_ref(schema)?;
            Some((
                *id,
                RowReader::new(&self.plan, schema, self.allows_omitted).ok()?,
            ))
        };
        let readers: HashMap<_, _> = self.value_schemas.iter().filter_map(reader).collect();
        let key_reader = KeyReader::new(&self.plan)?;
        let keying = Keying {
            partitions: self.read_to.len() as i32,
            schema_id: Some(self.key_id),
        };
        for record in records {
            check_key(record, &self.topic, keying, &key_reader)?;
            let row = record.value.as_ref().map(|value| {
                let (id, datum) = avro::unframe(value)?;
                let unknown = || Error::permanent("its schema is not one of the table's");
                readers.get(&id).ok_or_else(unknown)?.row(datum)
            });
            let digest = match row.transpose().map(Option::flatten) {
                Ok(row) => row.map(|row| self.plan.digest(&row)).unwrap_or_default(),
                // A value that cannot be read differs in every column, and a repair replaces it.
                Err(_) => vec![u8::MAX; self.plan.fields.len() * size_of::<u64>()],
            };
            let key = record.key.clone().unwrap_or_default();
            note(&mut self.facts, key, Fact::Topic, &digest)?;
            self.read_to[record.partition.unsigned_abs() as usize] = record.offset + 1;
        }
        Ok(())
    }

    /// Forgets the keys on which both sides agree, and counts the rest.
    pub fn narrow(&mut self) -> Result<u64> {
        let (mut kept, mut suspects) = (LastValues::default(), 0);
        self.visit(|_, key, facts, _| {
            suspects += 1;
            note(&mut kept, key.to_vec(), Fact::Suspect, &[])?;
            for fact in [Fact::Topic, Fact::Table] {
                note(
                    &mut kept,
                    key.to_vec(),
                    fact,
                    facts[fact as usize].as_deref().unwrap_or_default(),
                )?;
            }
            Ok(())
        })?;
        (self.facts, self.is_narrowed) = (kept, true);
        Ok(suspects)
    }

    /// How many distinct keys the table had, right after [`Self::narrow`].
    pub fn table_keys(&self) -> u64 {
        self.table_keys
    }

    /// Gives each mismatch with its key's bytes, and a way to show the key.
    pub fn finish(
        &mut self,
        mut found: impl FnMut(Mismatch, &[u8], &dyn Fn() -> Result<Json>) -> Result<()>,
    ) -> Result<()> {
        self.visit(|audit, key, _, mismatch| {
            let as_bytes = |_| Value::Bytes(key.to_vec()).text(ColumnType::Bytes).into();
            let shown = || Ok(avro::json_of(&audit.key_schema, key).unwrap_or_else(as_bytes));
            found(mismatch, key, &shown)
        })
    }

    /// Reads the topic again, and fails if the repair would replace or delete another table's row.
    /// `is_repaired` picks the keys that the repair would publish.
    pub async fn check_repair(
        self,
        is_repaired: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Result<()> {
        let (cluster, topic, partitions) = (self.cluster, self.topic, self.read_to.len() as i32);
        blocking(move || {
            let mut foreign = ForeignKeys::new(&self.registry, &self.database, &self.plan);
            consume::read_committed(
                &cluster,
                &topic,
                partitions,
                ReadMode::AwaitTransactions,
                |record| match record.key.is_some_and(&is_repaired) {
                    true => foreign.add(&record),
                    false => Ok(()),
                },
            )?;
            foreign.check(&topic)
        })
        .await
    }

    fn visit(
        &mut self,
        mut visit: impl FnMut(&Self, &[u8], &Facts, Mismatch) -> Result<()>,
    ) -> Result<()> {
        let entries = std::mem::take(&mut self.facts);
        let mut judge = |key: &[u8], facts: Facts| match self.mismatch(&facts) {
            Some(mismatch) => visit(self, key, &facts, mismatch),
            None => Ok(()),
        };
        let mut table_keys = 0;
        let (mut current, mut facts) = (Vec::new(), Facts::default());
        entries.visit(|entry, value| {
            let Some((fact, key)) = entry.split_last() else {
                return Ok(());
            };
            if key != current {
                judge(
                    &std::mem::replace(&mut current, key.to_vec()),
                    std::mem::take(&mut facts),
                )?;
            }
            table_keys += u64::from(*fact == Fact::Table as u8);
            facts[usize::from(*fact)] = Some(value.to_vec());
            Ok(())
        })?;
        judge(&current, facts)?;
        self.table_keys = table_keys;
        Ok(())
    }

    fn mismatch(&self, facts: &Facts) -> Option<Mismatch> {
        let [suspect, topic, table, changing] = facts;
        if self.is_narrowed && suspect.is_none() {
            return None;
        }
        let mismatch = match (
            topic.as_deref().unwrap_or_default(),
            table.as_deref().unwrap_or_default(),
        ) {
            ([], []) => return None,
            ([], _) => Mismatch::Missing,
            (_, []) => Mismatch::Extra,
            (topic, table) => {
                let columns: Vec<_> = self
                    .plan
                    .differing(topic, table)
                    .map(str::to_owned)
                    .collect();
                Some(columns)
                    .filter(|columns| !columns.is_empty())
                    .map(Mismatch::Different)?
            }
        };
        Some(if changing.is_some() {
            Mismatch::Changing
        } else {
            mismatch
        })
    }
}

fn note(facts: &mut LastValues, mut key: Vec<u8>, fact: Fact, value: &[u8]) -> Result<()> {
    key.push(fact as u8);
    facts.set(&key, value)
}
