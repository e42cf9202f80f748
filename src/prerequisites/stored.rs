//! The checkpoints, which show renames, published columns and the capture instance in use.

use std::collections::BTreeMap;

use rowtide_core::{
    Checkpoint, Entries, ReadMode, Result, StateStore, TableName, checkpoints_in, request_in,
};

use crate::config::{Config, Store};
use crate::connect;
use crate::dry_run::State;
use crate::pipeline::checkpoint::transitions::apply_request;
use crate::pipeline::reader::bindings::Bindings;

pub struct Stored {
    pub(super) bindings: Bindings,
    /// As they will be once the waiting requests are carried out.
    pub(super) checkpoints: BTreeMap<TableName, Checkpoint>,
}

impl Stored {
    pub fn of(state: &State) -> Self {
        Self::new(&state.checkpoints, |table, _| state.checkpoint(table).ok())
    }

    /// This needs no registry, and with a control table no Kafka.
    pub(super) async fn read(config: &Config) -> Result<Self> {
        match config.state.store {
            Store::Kafka => Self::read_from(&*connect::kafka(config)?.state_topic()).await,
            Store::SqlServer => Self::read_from(&connect::control_table(config)?).await,
        }
    }

    async fn read_from(store: &dyn StateStore) -> Result<Self> {
        let entries = store.checkpoints(ReadMode::NoWait).await?;
        let messages = store.messages().await?;
        Ok(Self::new(&entries, |table, checkpoint| {
            let request = request_in(&messages, table);
            Some(match request.filter(|r| r.is_waiting(&checkpoint)) {
                Some(request) => apply_request(checkpoint, &request, chrono::Utc::now()),
                None => checkpoint,
            })
        }))
    }

    fn new(
        entries: &Entries,
        after_request: impl Fn(&TableName, Checkpoint) -> Option<Checkpoint>,
    ) -> Self {
        let checkpoints = checkpoints_in(entries).filter_map(|(table, checkpoint)| {
            Some((table.clone(), after_request(table, checkpoint.ok()?)?))
        });
        Self {
            bindings: Bindings::from_checkpoints(entries),
            checkpoints: checkpoints.collect(),
        }
    }
}
