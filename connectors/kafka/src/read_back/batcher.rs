//! Decodes records, and gathers their changes into batches for the loader.
//!
//! Invariant: a batch's offsets cover exactly the records in it and in the batches before it, and
//! never pass over records that retention has removed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rowtide_core::topic::TopicRead;
use rowtide_core::warehouse::{Batch, Change};
use rowtide_core::{Error, Op, Result, Value};
use tokio::runtime::Handle;

use crate::client::blocking::{StreamSender, lock};
use crate::client::registry::Registry;
use crate::consumer::range::Record;
use crate::encoding::avro::{ChangeDecoder, split_header};

/// A hole is a run of offsets that have no record. A transaction's marker leaves a hole of one
/// offset. A delete and its tombstone leave a hole of two once compaction has removed them.
const HOLE_OF_A_DELETE: i64 = 2;
/// The memory that a change takes apart from its values.
const CHANGE_BYTES: usize = 256;

/// The schema ids of a record's key and value.
type Ids = (Option<u32>, u32);

pub struct Decoders {
    registry: Arc<Registry>,
    by_id: Mutex<HashMap<Ids, Arc<ChangeDecoder>>>,
}

impl Decoders {
    pub fn new(registry: Arc<Registry>) -> Self {
        let by_id = Mutex::default();
        Self { registry, by_id }
    }

    fn decoder(&self, ids: Ids) -> Result<Arc<ChangeDecoder>> {
        if let Some(known) = lock(&self.by_id).get(&ids) {
            return Ok(known.clone());
        }
        let fetch = |id| Handle::current().block_on(self.registry.schema(id));
        let key = ids.0.map(fetch).transpose()?;
        let decoder = Arc::new(ChangeDecoder::new(key.as_deref(), &fetch(ids.1)?)?);
        lock(&self.by_id).insert(ids, decoder.clone());
        Ok(decoder)
    }

    pub fn latest(&self, topic: &str) -> Result<Arc<ChangeDecoder>> {
        let fetch =
            |part| Handle::current().block_on(self.registry.latest(&format!("{topic}-{part}")));
        let value = fetch("value")?
            .ok_or_else(|| Error::stale(format!("the registry has no subject {topic}-value")))?;
        ChangeDecoder::new(fetch("key")?.as_deref(), &value).map(Arc::new)
    }
}

pub struct Batcher<'a> {
    read: &'a TopicRead,
    decoders: &'a Decoders,
    stream: &'a StreamSender<Batch>,
    starts: &'a dyn Fn() -> Result<Vec<i64>>,
    /// The decoder of the current batch, with its schema ids. There are no ids if the decoder was
    /// built from the subject's latest schema.
    current: Option<(Option<Ids>, Arc<ChangeDecoder>)>,
    changes: Vec<Change>,
    bytes: usize,
    offsets: Vec<i64>,
    follows_delete: Vec<bool>,
    /// Where each partition's first hole in this batch begins.
    holes: HashMap<usize, i64>,
}

impl<'a> Batcher<'a> {
    pub fn new(
        read: &'a TopicRead,
        decoders: &'a Decoders,
        stream: &'a StreamSender<Batch>,
        starts: &'a dyn Fn() -> Result<Vec<i64>>,
    ) -> Self {
        Self {
            read,
            decoders,
            stream,
            starts,
            current: None,
            changes: Vec::new(),
            bytes: 0,
            offsets: read.from.clone(),
            follows_delete: vec![read.skips_first_tombstone; read.from.len()],
            holes: HashMap::new(),
        }
    }

    pub fn add(&mut self, record: &Record<&[u8]>) -> Result<()> {
        let (partition, offset) = (record.partition as usize, record.offset);
        let topic = &self.read.topic;
        let place = || record.place(topic);
        let unreadable = || {
            Error::permanent(format!(
                "{} is not one of rowtide's events. Give the table a topic that nothing else \
                 writes to",
                place()
            ))
        };
        let unframed = |bytes: Option<_>| bytes.map(|b| split_header(b).ok_or_else(unreadable));
        let key = match unframed(record.key).transpose() {
            // A sweep writes such a tombstone to remove a record that belongs to no row.
            Err(_) if record.value.is_none() => return self.pass_record(partition, offset),
            key => key?,
        };
        let key_bytes = key.map_or(&[][..], |(_, bytes)| bytes);
        let change = match unframed(record.value).transpose()? {
            Some((id, value)) => {
                let decoder = self.switch_to((key.map(|(id, _)| id), id));
                let decoder = decoder.map_err(|error| error.context(place()))?;
                Some(decoder.event(key_bytes, value))
            }
            // A tombstone right after its delete adds nothing. Any other one is a delete itself:
            // compaction has removed its delete event, or another program sent it.
            None if self.follows_delete[partition] && offset == self.offsets[partition] => None,
            None => Some(self.decoder()?.tombstone(key_bytes)),
        };
        self.follows_delete[partition] = false;
        if let Some(change) = change {
            let change = change.ok_or_else(unreadable)?;
            self.follows_delete[partition] = change.op == Op::Delete && change.position.is_some();
            self.bytes += CHANGE_BYTES + change.values.iter().map(Value::weight).sum::<usize>();
            self.changes.push(change);
        }
        self.pass_record(partition, offset)
    }

    fn pass_record(&mut self, partition: usize, offset: i64) -> Result<()> {
        self.pass_to(partition, offset)?;
        self.offsets[partition] += 1;
        if self.bytes >= self.read.batch_bytes {
            self.send()?;
            self.stream.wait_for_capacity()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        for (partition, &end) in self.read.to.iter().enumerate() {
            self.pass_to(partition, end)?;
        }
        self.send()
    }

    fn pass_to(&mut self, partition: usize, offset: i64) -> Result<()> {
        let expected = std::mem::replace(&mut self.offsets[partition], offset);
        if offset > expected {
            self.holes.entry(partition).or_insert(expected);
        }
        match &self.read.on_hole {
            Some(error) if offset - expected >= HOLE_OF_A_DELETE => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn switch_to(&mut self, ids: Ids) -> Result<&ChangeDecoder> {
        if self
            .current
            .as_ref()
            .is_none_or(|(known, _)| *known != Some(ids))
        {
            if !self.changes.is_empty() {
                self.send()?;
            }
            self.current = Some((Some(ids), self.decoders.decoder(ids)?));
        }
        self.decoder()
    }

    fn decoder(&mut self) -> Result<&ChangeDecoder> {
        let current = match self.current.take() {
            Some(current) => current,
            None => (None, self.decoders.latest(&self.read.topic)?),
        };
        Ok(&self.current.insert(current).1)
    }

    fn send(&mut self) -> Result<()> {
        if !self.holes.is_empty() {
            let starts = (self.starts)()?;
            if self.holes.drain().any(|(i, hole)| hole < starts[i]) {
                return Err(Error::stale(format!(
                    "retention removed records of topic {} while it was read",
                    self.read.topic
                )));
            }
        }
        self.bytes = 0;
        let batch = Batch {
            schema: self.decoder()?.schema.clone(),
            changes: std::mem::take(&mut self.changes),
            offsets: self.offsets.clone(),
        };
        self.stream.send(batch)
    }
}
