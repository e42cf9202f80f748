//! What `run` would make of each table, found with the pipeline's own roster, plan and shape.
//!
//! Invariant: a look only reads. A server that does not answer narrows it, and does not end it.

use std::sync::Arc;

use rowtide_core::{
    Checkpoint, ColumnType, Description, Entries, Error, Feed, ReadMode, Request, Result, Sink,
    Source, StateKey, TableName, Target, decode_state, encode_state,
};
use rowtide_kafka::preflight::Forecast;
use rowtide_kafka::{Contents, Format, Kafka};
use rowtide_sqlserver::SqlServer;

use crate::config::{Config, Store, TableConfig};
use crate::connect;
use crate::connector::Connector;
use crate::pipeline::checkpoint::requests::carry_out;
use crate::pipeline::producer::topics::Destinations;
use crate::pipeline::reader::plan::{Memory, Step, plan, wanted_captures};
use crate::pipeline::reader::poller::SourceState;
use crate::pipeline::selection::omissions;
use crate::pipeline::selection::{self, Candidates, TableSelection, TopicOwners};
use crate::pipeline::splitter::columns::Projection;

const AWAITS_IMPORT: &str = "its topic already has records, from Debezium, so it will stop unless \
    you run `rowtide state import` before the first `rowtide run`";

/// Kafka, the registry and the stored state, as far as they answer.
pub struct Downstream {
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

impl Downstream {
    pub async fn reach(config: &Config) -> Result<Self> {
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

    /// As things would stand if this request had been posted.
    pub fn supposing(connector: &Connector, table: &TableName, request: &Request) -> Self {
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
        let stored = self.checkpoints.get(&StateKey::Checkpoint(table.clone()));
        let request = self.messages.get(&StateKey::Request(table.clone()));
        Ok((
            stored.map_or(Ok(Checkpoint::default()), |b| decode_state(b))?,
            request.map(|bytes| decode_state(bytes)).transpose()?,
        ))
    }

    /// The checkpoint as the table's owner will see it, once it has obeyed a waiting request.
    pub fn checkpoint(&self, table: &TableName) -> Result<Checkpoint> {
        let (checkpoint, request) = self.entries(table)?;
        let waiting = request.filter(|r| Some(&r.id) != checkpoint.last_request.as_ref());
        let next = waiting.and_then(|request| carry_out(&request, &checkpoint));
        Ok(next.unwrap_or(checkpoint))
    }
}

pub struct DryRun<'a> {
    source: &'a SqlServer,
    downstream: &'a Downstream,
    destinations: Destinations,
    topics: TopicOwners,
    replaces_debezium: bool,
    pub source_state: SourceState,
    pub selection: TableSelection,
    /// Warnings of the tables that patterns leave out.
    pub omissions: Vec<String>,
}

impl<'a> DryRun<'a> {
    /// The survey is newer than the state, so no position seems to lie ahead of the server.
    pub async fn take(
        config: &Config,
        source: &'a SqlServer,
        downstream: &'a Downstream,
        feeds: &[Feed],
    ) -> Result<Self> {
        let source_state = SourceState::take(source, feeds).await?;
        let nothing = State::default();
        let state = downstream.state.as_ref().unwrap_or(&nothing);
        let (stored, entries) = (&state.checkpoints, config.required_tables()?);
        let mut started = selection::started_tables(stored);
        started.retain(|table| !state.checkpoint(table).is_ok_and(|c| c.stream.is_none()));
        let candidates = Candidates {
            catalog: &source_state.catalog,
            existing: &source.table_names().await?,
            started: &started,
        };
        let selection = selection::select(&entries, &candidates)?;
        let control_table = config.state.table_in_source();
        Ok(Self {
            omissions: omissions::warnings(
                &entries,
                &selection,
                candidates.existing,
                control_table,
            ),
            topics: TopicOwners::from_checkpoints(&selection, stored),
            destinations: Destinations::new(
                &source_state.database.name,
                &config.kafka.topic,
                &selection,
                stored,
            ),
            replaces_debezium: config.kafka.format == Format::Debezium,
            source,
            downstream,
            source_state,
            selection,
        })
    }

    /// The table's next step, or why it would stop.
    pub async fn step(&self, table: &TableName, checkpoint: &Checkpoint) -> Result<Step> {
        let entry = &self.selection[table];
        let feed = entry.mode.feed();
        match self.source_state.facts(feed, table) {
            Some(facts) => plan(checkpoint.stream.as_ref(), entry, &facts, Memory::default()),
            None => Err(selection::explain_uncaptured(
                self.source,
                &self.source_state.database,
                feed,
                table,
            )
            .await),
        }
    }

    /// The columns of the newest capture that the table may use, if it has one.
    pub async fn describe(&self, table: &TableName) -> Option<Result<Description>> {
        let entry = &self.selection[table];
        let facts = self.source_state.facts(entry.mode.feed(), table)?.table;
        let capture = wanted_captures(entry, facts).ok()?.pop()?;
        Some(self.source.describe(facts, &capture.id).await)
    }

    /// Where the table will publish, once it has obeyed a waiting request.
    pub fn target(&self, table: &TableName) -> Target {
        let state = self.downstream.state.as_ref().ok();
        let entries = state.and_then(|state| state.entries(table).ok());
        // State that cannot be read is reported as such, and says nothing on whose a topic is.
        let is_unknown = entries.is_none();
        let (checkpoint, request) = entries.unwrap_or_default();
        let mut target =
            (self.destinations).target(&self.selection[table], &checkpoint, request.as_ref());
        target.adopts |= is_unknown;
        target
    }

    /// What publishing these columns would run into.
    pub async fn forecast(&self, mut columns: Description) -> Forecast {
        let table = columns.schema.name.clone();
        let entry = &self.selection[&table];
        let mut all = Forecast {
            errors: refuse_unsupported(&mut columns, entry),
            ..Forecast::default()
        };
        let projection = match Projection::new(&columns, entry) {
            Ok(projection) => projection,
            Err(error) => {
                all.errors.push(error);
                return all;
            }
        };
        let mut target = self.target(&table);
        let Downstream {
            kafka,
            brokers,
            registry,
            ..
        } = self.downstream;
        let claim = self.topics.claim(&table, &kafka.topics(&table, &target));
        all.add(claim.map(|()| projection.warnings.clone()));
        if brokers.is_ok() {
            let mut topics = kafka.forecast_topics(&projection.published, &target).await;
            // A move from Debezium is checked while it still runs, and so before the import.
            if !topics.errors.is_empty() && self.awaits_import(&table, &target).await {
                target.adopts = true;
                topics = kafka.forecast_topics(&projection.published, &target).await;
                topics.warnings.push(AWAITS_IMPORT.into());
            }
            all.extend(topics);
        }
        if registry.is_ok() && all.errors.is_empty() {
            all.extend(kafka.forecast_schemas(projection.published, &target).await);
        }
        all
    }

    /// Whether the table is new, and Debezium has filled its topic from this very table.
    async fn awaits_import(&self, table: &TableName, target: &Target) -> bool {
        if !self.replaces_debezium || target.known.is_some() || target.may_move || target.adopts {
            return false;
        }
        let own = [Some(format!("{}.{table}", target.database))];
        let contents = self.downstream.kafka.contents(table, target).await;
        let is_own = |topic: &Contents| {
            topic.is_debeziums && topic.events.keys().all(|source| own.contains(source))
        };
        contents.is_ok_and(|topics| !topics.is_empty() && topics.iter().all(is_own))
    }
}

/// A shape stops at the first column that it cannot carry. This gives each one its turn, and
/// leaves it as text, so that the rest can be judged.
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
