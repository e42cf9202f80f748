//! Predicts what `run` would do with each table, by calling the same code that `run` calls: the
//! table selection, `plan`, the projection, and the inspection of topics and schemas.
//!
//! Invariant: a dry run only reads. If Kafka or the registry does not answer, it leaves out the
//! checks that need that server, and goes on with the others.

use std::sync::Arc;

use rowtide_core::{
    Checkpoint, ColumnType, Description, Entries, Error, Feed, ReadMode, Request, Result, Sink,
    Source, StateKey, TableName, Target, checkpoint_in, decode_state, encode_state,
};
use rowtide_kafka::{Contents, Format, InspectionMode, Kafka, TableFindings};
use rowtide_sqlserver::SqlServer;

use crate::config::{Config, Store, TableConfig};
use crate::connect;
use crate::connector_view::ConnectorView;
use crate::pipeline::checkpoint::transitions::apply_request;
use crate::pipeline::producer::topics::Topics;
use crate::pipeline::reader::plan::{RunState, Step, plan, wanted_captures};
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::selection::omissions;
use crate::pipeline::selection::{self, Candidates, TableSelection};
use crate::pipeline::splitter::columns::Projection;

const AWAITS_IMPORT: &str = "its topic already has records, from Debezium, so it will stop unless \
    you run `rowtide state import` before the first `rowtide run`";

/// Whether the brokers and the registry answer, and the stored state if it could be read.
pub struct SinkStatus {
    pub kafka: Arc<Kafka>,
    pub brokers: Result<()>,
    pub registry: Result<()>,
    pub state: Result<State>,
}

#[derive(Default)]
pub struct State {
    pub checkpoints: Entries,
    messages: Entries,
}

impl SinkStatus {
    pub async fn read(config: &Config) -> Result<Self> {
        let kafka = connect::kafka(config)?;
        let store = connect::store(config, &kafka)?;
        let (brokers, registry) = tokio::join!(kafka.check_brokers(), kafka.check_registry());
        let state = async {
            if config.state.store == Store::Kafka {
                brokers.clone()?;
            }
            Ok(State {
                checkpoints: store.checkpoints(ReadMode::NoWait).await?,
                messages: store.messages().await?,
            })
        };
        Ok(Self {
            state: state.await,
            kafka,
            brokers,
            registry,
        })
    }

    /// The state as it would be if this request had been posted.
    pub fn with_request(connector: &ConnectorView, table: &TableName, request: &Request) -> Self {
        let state = State {
            checkpoints: connector.stored.clone(),
            messages: [(StateKey::Request(table.clone()), encode_state(request))].into(),
        };
        Self {
            kafka: connector.kafka.clone(),
            brokers: Ok(()),
            registry: Ok(()),
            state: Ok(state),
        }
    }
}

impl State {
    /// The stored checkpoint, and the newest request.
    fn entries(&self, table: &TableName) -> Result<(Checkpoint, Option<Request>)> {
        let request = self.messages.get(&StateKey::Request(table.clone()));
        Ok((
            checkpoint_in(&self.checkpoints, table)?.unwrap_or_default(),
            request.map(|bytes| decode_state(bytes)).transpose()?,
        ))
    }

    /// The checkpoint as it will be once the table's task has carried out a pending request.
    pub fn checkpoint(&self, table: &TableName) -> Result<Checkpoint> {
        let (checkpoint, request) = self.entries(table)?;
        let Some(request) = request.filter(|request| request.is_waiting(&checkpoint)) else {
            return Ok(checkpoint);
        };
        Ok(apply_request(checkpoint, &request, chrono::Utc::now()))
    }
}

pub struct DryRun<'a> {
    pub source: &'a SqlServer,
    pub sink: &'a SinkStatus,
    topics: Topics,
    replaces_debezium: bool,
    pub source_state: SourceState,
    pub selection: TableSelection,
    /// Warnings about the tables that patterns leave out.
    pub omissions: Vec<String>,
}

impl<'a> DryRun<'a> {
    /// This reads the source after the stored state was read. In the other order, a running
    /// connector could save a position that seems to be ahead of the server's max position.
    pub async fn new(
        config: &Config,
        source: &'a SqlServer,
        sink: &'a SinkStatus,
        feeds: &[Feed],
    ) -> Result<Self> {
        let source_state = SourceState::read(source, feeds).await?;
        let nothing = State::default();
        let state = sink.state.as_ref().unwrap_or(&nothing);
        let (stored, entries) = (&state.checkpoints, config.required_tables()?);
        let mut started = selection::started_tables(stored);
        started.retain(|table| !state.checkpoint(table).is_ok_and(|c| c.stream.is_none()));
        let existing = source.table_names().await?;
        let candidates = Candidates {
            catalog: &source_state.catalog,
            existing: &existing,
            started: &started,
        };
        let selection = selection::select(&entries, &candidates)?;
        let (database, control_table) = (&source_state.database, config.state.table_in_source());
        Ok(Self {
            omissions: omissions::warnings(&entries, &selection, &existing, control_table),
            topics: Topics::new(&database.name, &config.kafka.topic, &selection, stored),
            replaces_debezium: config.kafka.format == Format::Debezium,
            source,
            sink,
            source_state,
            selection,
        })
    }

    /// The table's next step, or why it would stop.
    pub async fn step(&self, table: &TableName, checkpoint: &Checkpoint) -> Result<Step> {
        let entry = &self.selection[table];
        let (feed, database) = (entry.mode.feed(), &self.source_state.database);
        let Some(facts) = self.source_state.facts(feed, table) else {
            return Err(selection::explain_uncaptured(self.source, database, feed, table).await);
        };
        let stream = checkpoint.stream.as_ref();
        plan(stream, entry, &facts, RunState::default())
    }

    /// The columns of the newest capture that the table may use, if it has one.
    pub async fn describe(&self, table: &TableName) -> Option<Result<Description>> {
        let entry = &self.selection[table];
        let facts = self.source_state.facts(entry.mode.feed(), table)?.table;
        let capture = wanted_captures(entry, facts).ok()?.pop()?;
        Some(self.source.describe(facts, &capture.id).await)
    }

    /// Where the table will publish, once its task has carried out a pending request.
    pub fn target(&self, table: &TableName) -> Target {
        let state = self.sink.state.as_ref().ok();
        let entries = state.and_then(|state| state.entries(table).ok());
        // Without the state, nobody knows whose records a topic holds. The failure to read it is
        // reported elsewhere, so the topic is not refused as well.
        let is_unknown = entries.is_none();
        let (checkpoint, request) = entries.unwrap_or_default();
        let mut target = self
            .topics
            .target(&self.selection[table], &checkpoint, request.as_ref());
        target.adopts |= is_unknown;
        target
    }

    /// The errors and warnings that publishing these columns would cause.
    pub async fn inspect(&self, mut columns: Description) -> TableFindings {
        let table = columns.schema.name.clone();
        let entry = &self.selection[&table];
        let mut all = TableFindings {
            errors: refuse_unsupported(&mut columns, entry),
            ..TableFindings::default()
        };
        let projection = match Projection::new(&columns, entry) {
            Ok(projection) => projection,
            Err(error) => {
                all.errors.push(error);
                return all;
            }
        };
        let mut target = self.target(&table);
        let kafka = &self.sink.kafka;
        let (has_brokers, has_registry) = (self.sink.brokers.is_ok(), self.sink.registry.is_ok());
        let claim = self.topics.claim(&table, &kafka.topics(&table, &target));
        if all.record(claim).is_some() {
            all.warnings.extend_from_slice(&projection.warnings);
        }
        let mode = InspectionMode::Check {
            topics: has_brokers,
            schemas: has_registry && all.errors.is_empty(),
        };
        let mut inspection = kafka
            .inspect(projection.published.clone(), &target, mode)
            .await;
        if has_brokers {
            // Users check a move from Debezium while it still runs, which is before the import.
            if !inspection.topics.errors.is_empty() && self.awaits_import(&table, &target).await {
                target.adopts = true;
                inspection = kafka.inspect(projection.published, &target, mode).await;
                inspection.topics.warnings.push(AWAITS_IMPORT.into());
            }
            all.extend(inspection.topics);
        }
        if has_registry && all.errors.is_empty() {
            all.extend(inspection.schemas);
        }
        all
    }

    /// Whether the table is new, and Debezium has filled its topic from this very table.
    async fn awaits_import(&self, table: &TableName, target: &Target) -> bool {
        if !self.replaces_debezium || target.known.is_some() || target.may_move || target.adopts {
            return false;
        }
        let own = [Some(format!("{}.{table}", target.database))];
        let contents = self.sink.kafka.contents(table, target).await;
        let is_own = |topic: &Contents| {
            topic.is_from_debezium && topic.events.keys().all(|source| own.contains(source))
        };
        contents.is_ok_and(|topics| !topics.is_empty() && topics.iter().all(is_own))
    }
}

/// [`Projection::new`] fails at the first unsupported column. This returns the error for each such
/// column, and changes its type to text so that the rest of the table can be checked.
fn refuse_unsupported(description: &mut Description, entry: &TableConfig) -> Vec<Error> {
    let columns = &mut description.schema.columns;
    let mut unsupported: Vec<_> = (0..columns.len()).collect();
    unsupported.retain(|&i| columns[i].kind == ColumnType::Unsupported);
    for &i in &unsupported {
        columns[i].kind = ColumnType::Text;
    }
    let refusal = |i: usize| {
        let mut alone = description.clone();
        alone.schema.columns[i].kind = ColumnType::Unsupported;
        Projection::new(&alone, entry).err()
    };
    unsupported.into_iter().filter_map(refusal).collect()
}
