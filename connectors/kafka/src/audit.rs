//! Reduces a table's rows and its topic's records to keys and digests, for `verify` to compare.
//!
//! Invariant: an audit only reads. It registers no schema and creates no topic.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowtide_core::topic::{Audit, Auditor, DigestBatch, KeyFilter};
use rowtide_core::{ColumnType, Error, Layout, ReadMode, Result, TableSchema, Value};
use serde_json::Value as Json;

use crate::avro::{self, KeyReader, Plan, RowReader};
use crate::cluster::{Cluster, blocking, blocking_stream};
use crate::foreign::ForeignKeys;
use crate::inspect::{self, Keying};
use crate::range::Record;
use crate::registry::Registry;
use crate::replay::check_key;
use crate::{consume, takeover, topics};

const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

pub struct KafkaAuditor {
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
}

struct TopicAudit {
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
}

#[async_trait]
impl Auditor for KafkaAuditor {
    async fn why_unverifiable(&self, layout: &Layout) -> Result<Option<String>> {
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

    async fn audit(
        &self,
        table: Arc<TableSchema>,
        database: &str,
        layout: &Layout,
        allows_omitted: bool,
    ) -> Result<Box<dyn Audit>> {
        let options = &self.cluster.options;
        let format = layout.format.parse().unwrap_or(options.format);
        let plan = Plan::of(options, format, table, database)?;
        let (topic, partitions) = (layout.topics[0].clone(), layout.partitions[0]);
        inspect::check_unchanged(&self.cluster, &topic, partitions).await?;
        let keying = Keying::of(layout, &topic);
        let key = takeover::inspect_key(&self.cluster, &self.registry, &plan, &topic, keying);
        let (key_id, key_schema) = (key.await?.and_then(|key| Some((key.id?, key.schema))))
            .ok_or_else(|| Error::permanent("it has lost the key that its topic has"))?;
        Ok(Box::new(TopicAudit {
            cluster: self.cluster.clone(),
            registry: self.registry.clone(),
            key_schema: avro::parse_schema(&key_schema)?,
            value_schemas: HashMap::new(),
            read_to: vec![0; partitions.unsigned_abs() as usize],
            plan,
            database: database.to_owned(),
            topic,
            key_id,
            allows_omitted,
        }))
    }
}

#[async_trait]
impl Audit for TopicAudit {
    fn key(&self, row: &[Value]) -> Result<Vec<u8>> {
        let mut key = avro::header(self.key_id).to_vec();
        self.plan.write_key(&mut key, row).map(|()| key)
    }

    fn digest(&self, row: &[Value]) -> Vec<u8> {
        self.plan.digest(row)
    }

    fn differing_columns(&self, a: &[u8], b: &[u8]) -> Vec<String> {
        self.plan.differing(a, b).map(str::to_owned).collect()
    }

    fn key_as_json(&self, key: &[u8]) -> Json {
        let as_bytes = |_| Value::Bytes(key.to_vec()).text(ColumnType::Bytes).into();
        avro::json_of(&self.key_schema, key).unwrap_or_else(as_bytes)
    }

    fn read_to_end(&mut self) -> BoxStream<'_, Result<DigestBatch>> {
        let (cluster, topic) = (self.cluster.clone(), self.topic.clone());
        let partitions = self.read_to.len() as i32;
        let sum = |offsets: &[i64]| offsets.iter().sum::<i64>().unsigned_abs();
        Box::pin(async_stream::try_stream! {
            let ends = blocking(move || consume::true_ends(&cluster, &topic, partitions)).await?;
            let mut batches = self.unread_records();
            while let Some(records) = batches.try_next().await? {
                let records = self.digest_records(&records).await?;
                yield DigestBatch {
                    records,
                    offsets_read: sum(&self.read_to),
                    offsets_total: sum(&ends),
                };
            }
        })
    }

    async fn check_repair(self: Box<Self>, is_repaired: KeyFilter) -> Result<()> {
        let (cluster, topic) = (self.cluster.clone(), self.topic.clone());
        let partitions = self.read_to.len() as i32;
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
}

impl TopicAudit {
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

    async fn digest_records(
        &mut self,
        records: &[Record<Vec<u8>>],
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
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
        let mut digests = Vec::with_capacity(records.len());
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
            digests.push((key, digest));
            self.read_to[record.partition.unsigned_abs() as usize] = record.offset + 1;
        }
        Ok(digests)
    }
}
