//! The checkpoints, which show renames, published columns and the capture instance in use.

use std::collections::BTreeMap;

use rowtide_core::{Checkpoint, Result, TableName, checkpoints_in};

use crate::config::{Config, Store};
use crate::connect;
use crate::dry_run::State;
use crate::pipeline::reader::bindings::Bindings;

pub struct Stored {
    pub(super) bindings: Bindings,
    /// As they will be once the waiting requests are carried out.
    pub(super) checkpoints: BTreeMap<TableName, Checkpoint>,
}

impl Stored {
    /// A request that cannot be read leaves its checkpoint as it is.
    pub fn of(state: &State) -> Self {
        let checkpoints = checkpoints_in(&state.checkpoints).filter_map(|(table, stored)| {
            Some((table.clone(), state.checkpoint(table).or(stored).ok()?))
        });
        Self {
            bindings: Bindings::from_checkpoints(&state.checkpoints),
            checkpoints: checkpoints.collect(),
        }
    }

    /// This needs no registry, and with a control table no Kafka.
    pub(super) async fn read(config: &Config) -> Result<Self> {
        let state = match config.state.store {
            Store::Kafka => State::read(&*connect::kafka(config)?.state_topic()).await?,
            Store::SqlServer => State::read(&connect::control_table(config)?).await?,
        };
        Ok(Self::of(&state))
    }
}
