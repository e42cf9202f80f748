//! `[state]`

use rowtide_core::{Error, Result, TableName};
use rowtide_kafka::Delivery;
use serde::Deserialize;

use super::values::fields::{choice, parsed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Store {
    #[default]
    Kafka,
    SqlServer,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StateConfig {
    #[serde(deserialize_with = "choice")]
    pub store: Store,
    #[serde(deserialize_with = "parsed")]
    pub table: TableName,
    /// The control table's database, if it is not the source's. It must be on the same server.
    pub database: Option<String>,
}

impl Default for StateConfig {
    fn default() -> Self {
        Self {
            store: Store::default(),
            table: TableName::new("dbo", "rowtide_state"),
            database: None,
        }
    }
}

impl StateConfig {
    /// Returns the control table, if one is used and it is in the source's database.
    pub fn table_in_source(&self) -> Option<&TableName> {
        (self.store == Store::SqlServer && self.database.is_none()).then_some(&self.table)
    }

    pub(super) fn check(&self, delivery: Delivery) -> Result<()> {
        if self.store == Store::SqlServer && delivery == Delivery::ExactlyOnce {
            return Err(Error::config(
                "a control table cannot commit together with Kafka, so state.store = \"sqlserver\" \
                 needs kafka.delivery = \"at-least-once\"",
            ));
        }
        Ok(())
    }
}
