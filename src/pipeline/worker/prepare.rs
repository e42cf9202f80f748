//! Keeps a table's columns, topics and schemas ready, and up to date with the catalog.
//!
//! Invariant: rows are published only under a shape that the catalog still showed after they were
//! read, together with a floor that still covered them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::Utc;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{
    CaptureId, Checkpoint, Error, Event, Output, Records, Result, Stream, Target, Value,
};
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::Worker;
use crate::pipeline::activity::Progress;
use crate::pipeline::shape::Shape;
use crate::pipeline::survey::Survey;

/// How soon a busy table notices that someone has altered its topic.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

pub struct Prepared {
    pub shape: Shape,
    pub output: Arc<dyn Output>,
    version: Version,
    at: Instant,
    is_doubted: AtomicBool,
}

/// What a shape is made from.
#[derive(Clone, PartialEq)]
struct Version {
    object_id: i32,
    modified: String,
    capture: CaptureId,
}

impl Prepared {
    /// Has it made again before the next read.
    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    fn is_old(&self) -> bool {
        self.is_doubted.load(Ordering::Relaxed) || self.at.elapsed() > RECHECK_INTERVAL
    }

    fn warnings(&self) -> impl Iterator<Item = &String> {
        self.shape.warnings.iter().chain(self.output.warnings())
    }

    fn is_described_in(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.layout.as_ref() == Some(self.output.layout())
            && self.warnings().eq(&checkpoint.warnings)
    }

    pub fn describe_in(&self, mut checkpoint: Checkpoint) -> Checkpoint {
        checkpoint.layout = Some(self.output.layout().clone());
        checkpoint.warnings = self.warnings().cloned().collect();
        for change in self.output.schema_changes() {
            if checkpoint.notes.iter().all(|note| note.text != *change) {
                checkpoint.add_note(Utc::now(), change.clone());
            }
        }
        checkpoint
    }
}

impl Worker {
    /// Readies the current stream, and saves what that changed. `to_read` asks for a recent look.
    pub(super) async fn prepare(
        &mut self,
        survey: &Survey,
        to_read: bool,
    ) -> Result<Arc<Prepared>> {
        let (known, stream) = (self.prepared.clone(), self.stream()?.clone());
        let prepared = self.prepare_for(survey, &stream, to_read).await?;
        let is_new = known.is_none_or(|known| !Arc::ptr_eq(&known, &prepared));
        let has_news = is_new && !prepared.output.schema_changes().is_empty();
        if has_news || !prepared.is_described_in(self.ledger.checkpoint()) {
            self.ledger
                .save(prepared.describe_in(self.ledger.checkpoint().clone()))
                .await?;
        }
        Ok(prepared)
    }

    pub(super) async fn prepare_for(
        &mut self,
        survey: &Survey,
        stream: &Stream,
        to_read: bool,
    ) -> Result<Arc<Prepared>> {
        let facts = survey
            .facts(self.feed(), &self.table)
            .ok_or_else(moved)?
            .table;
        let version = Version {
            object_id: facts.object_id,
            modified: facts.modified.clone(),
            capture: stream.origin.capture.clone(),
        };
        let known = self.prepared.clone();
        if let Some(known) = known
            .clone()
            .filter(|k| k.version == version && !(to_read && k.is_old()))
        {
            return Ok(known);
        }

        let _turn = self.shared.turns.acquire(&self.activity).await;
        let shape = Shape::new(
            &self.shared.source.describe(facts, &version.capture).await?,
            &self.config,
        )?;
        let target = Target {
            known: self.ledger.checkpoint().layout.clone(),
            ..self.shared.settings.target(&self.config, &survey.database)
        };
        self.shared
            .topics
            .claim(&self.table, &self.shared.sink.topics(&self.table, &target))?;
        let output = self.shared.sink.prepare(shape.published.clone(), target);
        let output = match (waiting_for(Dependency::Kafka, output).await, &known) {
            (Ok(output), _) => {
                self.check_not_emptied(&*output).await?;
                output
            }
            // Publishing under schemas that are already registered needs no registry.
            (Err(error), Some(known))
                if error.is_retriable() && known.shape.published == shape.published =>
            {
                debug!("keeping the topics and schemas as they were: {error}");
                known.output.clone()
            }
            (Err(error), _) => return Err(error),
        };

        let prepared = Arc::new(Prepared {
            shape,
            output,
            version,
            at: Instant::now(),
            is_doubted: false.into(),
        });
        if known.is_none() {
            let topics = prepared.output.layout().topics.join(", ");
            info!(
                "streaming to {topics} in mode {}, after {}",
                stream.mode, stream.position
            );
        }
        let is_known = |text: &&String| {
            let mut said = known
                .iter()
                .flat_map(|k| k.warnings().chain(k.output.schema_changes()));
            said.any(|said| said == *text)
        };
        for text in prepared
            .warnings()
            .chain(prepared.output.schema_changes())
            .filter(|t| !is_known(t))
        {
            warn!("{text}");
        }
        // A thousand tables take their turns here before any of them reads.
        if self.activity.error().is_none() {
            self.activity.note(Progress::Provisional);
        }
        Ok(self.prepared.insert(prepared).clone())
    }

    async fn check_not_emptied(&mut self, output: &dyn Output) -> Result<()> {
        self.ledger.settle().await?;
        let (records, layout) = (self.ledger.checkpoint().records, output.layout());
        let ([topic], [_], 1..) = (&layout.topics[..], &layout.key_schema_ids[..], records) else {
            return Ok(());
        };
        let offsets: i64 = output.topic_ends().await?.into_iter().flatten().sum();
        if offsets.unsigned_abs() < records {
            return Err(Error::permanent(format!(
                "topic {topic} has had {offsets} records, and {records} were published to it, so \
                 it was deleted and made again. Run `rowtide resync` to fill it"
            )));
        }
        Ok(())
    }

    /// Cleanup and DDL can change a result under a read, with no error. So look again after it.
    pub(super) async fn recheck(&self, prepared: &Prepared) -> Result<()> {
        let Version {
            object_id,
            modified,
            capture,
        } = &prepared.version;
        let tables = self
            .shared
            .source
            .catalog(self.feed(), Some(*object_id))
            .await?;
        let table = tables
            .first()
            .filter(|t| t.name == self.table && t.modified == *modified);
        let floor = table.and_then(|table| table.capture(capture)?.floor);
        let position = self.stream()?.position;
        floor
            .filter(|floor| *floor <= position)
            .map(drop)
            .ok_or_else(moved)
    }

    pub(super) fn encode(&self, prepared: &Prepared, mut events: Vec<Event>) -> Result<Records> {
        prepared.shape.apply(&mut events);
        let is_replaced = |v: &&Value| matches!(v, Value::Text(text) if text.contains('\u{fffd}'));
        let replaced = events
            .iter()
            .flat_map(Event::row)
            .filter(is_replaced)
            .count() as u64;
        let mut total = 0;
        self.gauge.update(|state| {
            state.replaced_values += replaced;
            total = state.replaced_values;
        });
        // At each power of ten, so that a table full of them does not flood the log.
        if total.checked_ilog10() > (total - replaced).checked_ilog10() {
            warn!(
                "U+FFFD in {total} text values so far, which may stand for an unpaired surrogate"
            );
        }

        prepared
            .output
            .encode(&events, Utc::now().timestamp_millis())
    }
}

fn moved() -> Error {
    Error::stale("the table or its capture changed during a read")
}
