//! A pipeline that has started: it hires a worker for each table, and sees them to their end.

use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{Entries, Result, StateKey, TableName};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{Instrument, error_span, warn};

use super::worker::{Deselected, Worker};
use super::{Shared, select};
use crate::pipeline::reader::poller::Catalog;
use crate::pipeline::selection::TableSelection;
use crate::task::activity::internal_error;

/// Inside the ten seconds that container engines allow.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct Running {
    shared: Arc<Shared>,
    /// Tasks that end only by failing.
    services: JoinSet<Result<()>>,
    workers: JoinSet<Option<Deselected>>,
    existing: Vec<TableName>,
    first_catalog: Arc<Catalog>,
    stored: Entries,
}

impl Running {
    pub fn new(
        shared: Shared,
        services: JoinSet<Result<()>>,
        selection: TableSelection,
        existing: Vec<TableName>,
        first_catalog: Arc<Catalog>,
        stored: Entries,
    ) -> Self {
        let mut running = Self {
            shared: Arc::new(shared),
            workers: JoinSet::new(),
            services,
            existing,
            first_catalog,
            stored,
        };
        running.shared.status.clear();
        running.hire(selection);
        running.shared.status.mark_started();
        running
    }

    /// Starts a worker for each table that has none.
    fn hire(&mut self, selection: TableSelection) {
        if self.shared.term.is_some() {
            self.announce_topics(&selection);
        }
        let mut workers = Vec::new();
        for (table, config) in selection {
            if self.shared.settings.includes(&table)
                && self.shared.term.as_ref().is_none_or(|t| t.owns(&table))
                && !self.shared.status.read().tables.contains_key(&table)
            {
                let first = self.first_catalog.get(&config.mode.feed());
                let first = first.and_then(|tables| tables.get(&table));
                let is_new =
                    first.is_none_or(|t| t.captures.iter().all(|c| c.min_position.is_none()));
                let span = error_span!("table", name = %table);
                let stored = self
                    .stored
                    .get(&StateKey::Checkpoint(table.clone()))
                    .cloned();
                workers.push(
                    Worker::new(self.shared.clone(), table, config, stored, is_new)
                        .run()
                        .instrument(span),
                );
            }
        }
        // Only now, or the first to stop would seem to be the last one running.
        for worker in workers {
            self.workers.spawn(worker);
        }
    }

    /// Workers cannot agree on which of two new tables came first, so neither gets a topic that both want.
    fn announce_topics(&self, selection: &TableSelection) {
        for (table, config) in selection {
            let target = (self.shared.destinations).target(config, &Default::default(), None);
            self.shared
                .topics
                .announce(table, self.shared.sink.topics(table, &target));
        }
    }

    /// Returns once no table is left running, unless the tables are shared or watched.
    pub async fn supervise(&mut self) -> Result<()> {
        let mut source_states = self.shared.source_states.clone();
        let mut catalog = source_states.latest().catalog.clone();
        let ends_with_tables = self.shared.term.is_none() && !self.shared.settings.is_watched;
        loop {
            // A pattern that has lost its last table can match another.
            let may_end = self.shared.settings.once || self.shared.status.count(|_| true) > 0;
            tokio::select! {
                biased;
                Some(service) = self.services.join_next() => return service.map_err(internal_error)?,
                Some(worker) = self.workers.join_next() => {
                    if let Some(deselected) = worker.map_err(internal_error)? {
                        self.forget(deselected);
                        self.hire_from(&source_states.clone().latest().catalog);
                    }
                }
                () = self.shared.status.none_running(), if ends_with_tables && may_end => return Ok(()),
                () = source_states.changed(), if !self.shared.settings.once => {
                    let known = std::mem::replace(&mut catalog, source_states.latest().catalog.clone());
                    if !Arc::ptr_eq(&known, &catalog) {
                        self.hire_from(&catalog);
                    }
                }
            }
        }
    }

    fn hire_from(&mut self, catalog: &Catalog) {
        match select(&self.shared.settings, catalog, &self.existing, &self.stored) {
            Ok(selection) => self.hire(selection),
            Err(error) => warn!("cannot look for new tables: {error}"),
        }
    }

    /// If a table of this name is captured again, it goes on from the epoch of this one.
    fn forget(&mut self, Deselected { table, checkpoint }: Deselected) {
        self.shared.status.remove(&table);
        for tables in Arc::make_mut(&mut self.first_catalog).values_mut() {
            tables.remove(&table);
        }
        self.stored.insert(StateKey::Checkpoint(table), checkpoint);
    }

    /// Lets each table commit its batch in flight and record its run.
    pub async fn drain(&mut self) -> Result<()> {
        self.shared.shutdown.cancel();
        let drained = async {
            loop {
                tokio::select! {
                    biased;
                    worker = self.workers.join_next() => match worker {
                        Some(worker) => drop(worker.map_err(internal_error)?),
                        None => return Ok(()),
                    },
                    Some(service) = self.services.join_next() => service.map_err(internal_error)??,
                }
            }
        };
        timeout(DRAIN_TIMEOUT, drained).await.unwrap_or_else(|_| {
            warn!("the last batch was not confirmed in time; the next run takes it up");
            Ok(())
        })
    }

    /// Ends every task where it stands, so that none touches the board again.
    pub async fn end(mut self) {
        self.workers.shutdown().await;
        self.services.shutdown().await;
    }
}
