//! Starts a task for each table once the servers answer, and waits for all of them to end.

use std::sync::Arc;
use std::time::Duration;

use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Error, Result, StateStore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span};

use super::status::StatusRegistry;
use super::table_task::{Shared, TableTask};
use super::topics::TopicFinder;
use crate::config::Config;
use crate::config::warehouse::WarehouseTable;
use crate::task::permits::Permits;
use crate::task::probe::keep_probing;

pub struct Loader {
    pub status: Arc<StatusRegistry>,
    pub(super) tasks: Vec<TableTask>,
    shared: Arc<Shared>,
    /// The probe's result shows only over HTTP, so there is no probe without a server.
    probes_warehouse: bool,
}

impl Loader {
    /// With `once`, each table ends when it has applied what its topic held at the start.
    pub fn new(
        config: &Config,
        tables: Vec<WarehouseTable>,
        reader: Box<dyn TopicReader>,
        store: Arc<dyn StateStore>,
        warehouse: Arc<dyn Warehouse>,
        once: bool,
    ) -> Self {
        let shared = Arc::new(Shared {
            reader,
            finder: TopicFinder::new(config.name.clone(), store),
            warehouse,
            permits: Permits::new(config.warehouse.connections),
            once,
            poll_interval: config.warehouse.poll_interval,
            batch_bytes: config.warehouse.batch_bytes,
        });
        let status = StatusRegistry::new(config, &tables);
        let tasks = (tables.into_iter().zip(&status.tables))
            .map(|(table, (_, status))| TableTask::new(shared.clone(), table, status.clone()))
            .collect();
        Self {
            status: Arc::new(status),
            tasks,
            shared,
            probes_warehouse: config.http.listen.is_some(),
        }
    }

    /// Runs until every table has ended, and fails if any of them stopped with an error.
    pub async fn run<F: Future<Output = Result<()>>>(
        &mut self,
        check_registry: impl FnMut() -> F,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let shared = &self.shared;
        let contact = async {
            let [mut warehouse, mut registry, mut store] = std::array::from_fn(|_| shared.retry());
            tokio::try_join!(
                warehouse.first_contact(|| shared.warehouse.check()),
                registry.first_contact(check_registry),
                store.first_contact(|| shared.finder.refresh(Duration::ZERO)),
            )
        };
        match shutdown.run_until_cancelled(contact).await {
            Some(answers) => answers?,
            None => return self.ended_early(),
        };

        let mut probe = JoinSet::new();
        if self.probes_warehouse {
            let (activity, warehouse) = (self.status.warehouse.clone(), shared.warehouse.clone());
            probe.spawn(async move { keep_probing(activity, || warehouse.check()).await });
        }

        let mut running = JoinSet::new();
        for (task, (target, _)) in self.tasks.drain(..).zip(&self.status.tables) {
            let span = error_span!("table", name = %target);
            running.spawn(task.run(shutdown.clone()).instrument(span));
        }
        let (all, mut stopped) = (running.len(), 0);
        while let Some(ended) = running.join_next().await {
            stopped += usize::from(!matches!(ended, Ok(Ok(()))));
        }
        match stopped {
            0 if shutdown.is_cancelled() => self.ended_early(),
            0 => Ok(()),
            _ => Err(Error::permanent(format!(
                "{stopped} of {all} tables stopped"
            ))),
        }
    }

    /// An interrupted `--once` run fails, so that a scheduler does not take it for a finished one.
    fn ended_early(&self) -> Result<()> {
        match self.shared.once {
            true => Err(Error::permanent("interrupted")),
            false => Ok(()),
        }
    }
}
