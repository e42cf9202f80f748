//! Keeps a table's columns, topics and schemas ready, and up to date with the catalog.
//!
//! Invariant: rows are published only under a shape that the catalog still showed after they were
//! read, together with a floor that still covered them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::Utc;
use futures_util::TryStreamExt;
use rowtide_core::wait::{Dependency, waiting_for};
use rowtide_core::{
    Action, CaptureId, Checkpoint, Error, Event, Output, Records, Request, Result, Stream, Target,
    Value,
};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, info, warn};

use super::Worker;
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::splitter::columns::Projection;
use crate::task::activity::{Progress, internal_error};

/// How soon a busy table notices that someone has altered its topic.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How long a table whose schemas are registered waits for that, before it goes on meanwhile.
const INSPECTION_WAIT: Duration = Duration::from_secs(1);

/// At most one task, which gives `None` if a server did not answer. Dropping this ends it.
type Inspection = JoinSet<Result<Option<Arc<dyn Output>>>>;

pub struct Prepared {
    pub projection: Arc<Projection>,
    pub output: Arc<dyn Output>,
    version: Version,
    at: Instant,
    is_doubted: AtomicBool,
    /// Whether every record in the topic has been seen to be one that a load would supersede.
    has_sound_keys: AtomicBool,
    /// One that took longer than [`INSPECTION_WAIT`].
    inspection: Mutex<Inspection>,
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

    /// What a slow inspection has found, once it has ended.
    fn late_output(&self) -> Result<Option<Arc<dyn Output>>> {
        let inspection = self.inspection.lock();
        output_of(
            inspection
                .unwrap_or_else(PoisonError::into_inner)
                .try_join_next(),
        )
    }

    fn warnings(&self) -> impl Iterator<Item = &String> {
        self.projection
            .warnings
            .iter()
            .chain(self.output.warnings())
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
        source_state: &SourceState,
        to_read: bool,
    ) -> Result<Arc<Prepared>> {
        let (known, stream) = (self.prepared.clone(), self.stream()?.clone());
        let prepared = self
            .prepare_for(source_state, &stream, to_read, None)
            .await?;
        let is_new = known.is_none_or(|known| !Arc::ptr_eq(&known, &prepared));
        let has_news = is_new && !prepared.output.schema_changes().is_empty();
        if has_news || !prepared.is_described_in(self.ledger.checkpoint()) {
            self.ledger
                .save(prepared.describe_in(self.ledger.checkpoint().clone()))
                .await?;
        }
        Ok(prepared)
    }

    /// `request` is the one that starts the stream, or has it loaded again.
    pub(super) async fn prepare_for(
        &mut self,
        source_state: &SourceState,
        stream: &Stream,
        to_read: bool,
        request: Option<&Request>,
    ) -> Result<Arc<Prepared>> {
        let facts = source_state
            .facts(self.feed(), &self.table)
            .ok_or_else(moved)?
            .table;
        let version = Version {
            object_id: facts.object_id,
            modified: facts.modified.clone(),
            capture: stream.origin.capture.clone(),
        };
        let known = self.prepared.clone();
        if let Some(known) = known.clone().filter(|known| known.version == version) {
            if let Some(output) = known.late_output()? {
                self.check_not_emptied(&*output, request).await?;
                let projection = known.projection.clone();
                return Ok(self.keep(stream, (projection, version), output, JoinSet::new()));
            }
            if !(to_read && known.is_old()) {
                return Ok(known);
            }
        }

        let turn = self.shared.turns.acquire(&self.activity).await;
        let description = self.shared.source.describe(facts, &version.capture).await?;
        self.note_preparation();
        drop(turn);
        let projection = Arc::new(Projection::new(&description, &self.config)?);
        let target =
            (self.shared.destinations).target(&self.config, self.ledger.checkpoint(), request);
        self.shared
            .topics
            .claim(&self.table, &self.shared.sink.topics(&self.table, &target))?;

        // Publishing under schemas that are already registered needs no registry.
        if let Some(known) =
            known.filter(|known| known.projection.published == projection.published)
        {
            let mut inspection = self.inspect(&projection, target);
            let ended = timeout(INSPECTION_WAIT, inspection.join_next()).await;
            let output = output_of(ended.ok().flatten())?;
            if let Some(output) = &output {
                self.check_not_emptied(&**output, request).await?;
            }
            let output = output.unwrap_or_else(|| known.output.clone());
            return Ok(self.keep(stream, (projection, version), output, inspection));
        }
        let _permit = self.shared.preparations.acquire(&self.activity).await;
        let output = self
            .shared
            .sink
            .prepare(projection.published.clone(), target);
        let output = waiting_for(Dependency::Kafka, output).await?;
        self.check_not_emptied(&*output, request).await?;
        self.note_preparation();
        Ok(self.keep(stream, (projection, version), output, JoinSet::new()))
    }

    fn inspect(&self, projection: &Projection, target: Target) -> Inspection {
        let (sink, permits) = (self.shared.sink.clone(), self.shared.inspections.clone());
        let table = projection.published.clone();
        let inspect = async move {
            let _permit = permits.acquire().await;
            match sink.prepare(table, target).await {
                Err(error) if error.is_retriable() => {
                    warn!("it goes on with the topics and schemas that it has: {error}");
                    Ok(None)
                }
                output => output.map(Some),
            }
        };
        let mut inspection = JoinSet::new();
        inspection.spawn(inspect.in_current_span());
        inspection
    }

    /// A thousand tables are prepared in turn before any of them reads, and that is no stall.
    fn note_preparation(&self) {
        if self.activity.error().is_none() {
            self.activity.note(Progress::Provisional);
        }
    }

    /// Keeps what has been prepared, and logs what is new in it.
    fn keep(
        &mut self,
        stream: &Stream,
        (projection, version): (Arc<Projection>, Version),
        output: Arc<dyn Output>,
        inspection: Inspection,
    ) -> Arc<Prepared> {
        let known = self.prepared.take();
        let prepared = Arc::new(Prepared {
            projection,
            output,
            version,
            at: Instant::now(),
            is_doubted: false.into(),
            has_sound_keys: false.into(),
            inspection: Mutex::new(inspection),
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
        self.prepared.insert(prepared).clone()
    }

    /// A sweep would refuse such a topic too, but only after the load had been published.
    pub(super) async fn check_keys(&self, prepared: &Prepared) -> Result<()> {
        if prepared.has_sound_keys.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _permit = self.shared.sweeps.acquire(&self.activity).await;
        let mut progress = prepared.output.clone().check_keys(self.adopts(prepared));
        while (waiting_for(Dependency::Kafka, progress.try_next()).await?).is_some() {
            self.activity.note(Progress::Provisional);
        }
        prepared.has_sound_keys.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the load that is about to begin may replace the rows of another table.
    fn adopts(&self, prepared: &Prepared) -> bool {
        // An adoption covers one load, and nothing is published between the two.
        let is_unused = |request| self.is_due(request) || self.ledger.checkpoint().records == 0;
        let mut posted = self.posted.iter().flatten();
        let retired = &self.shared.destinations.retired_topics;
        posted.any(|request| request.action == Action::Adopt && is_unused(request))
            || (prepared.output.layout().topics.iter()).any(|topic| retired.contains(topic))
    }

    async fn check_not_emptied(
        &mut self,
        output: &dyn Output,
        request: Option<&Request>,
    ) -> Result<()> {
        if request.is_some_and(|request| self.is_due(request) && request.action.is_resync()) {
            return Ok(());
        }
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
        let min_position = table.and_then(|table| table.capture(capture)?.min_position);
        let position = self.stream()?.position;
        min_position
            .filter(|min_position| *min_position <= position)
            .map(drop)
            .ok_or_else(moved)
    }

    pub(super) fn encode(&self, prepared: &Prepared, mut events: Vec<Event>) -> Result<Records> {
        prepared.projection.apply(&mut events);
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

type Ended = Result<Result<Option<Arc<dyn Output>>>, JoinError>;

fn output_of(inspection: Option<Ended>) -> Result<Option<Arc<dyn Output>>> {
    inspection.map_or(Ok(None), |ended| ended.map_err(internal_error)?)
}

fn moved() -> Error {
    Error::stale("the table or its capture changed during a read")
}
