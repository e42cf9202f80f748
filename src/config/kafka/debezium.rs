//! `[kafka.debezium]`

use rowtide_core::{Error, Result};
use rowtide_kafka::{DebeziumOptions, DecimalMode, NameMode, OnUnfitValue, TimeMode};
use serde::Deserialize;

use crate::config::values::fields::{choice, is_topic_name};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DebeziumConfig {
    topic_prefix: Option<String>,
    #[serde(deserialize_with = "choice")]
    on_unfit_value: OnUnfitValue,
    tombstones_on_delete: Option<bool>,
    #[serde(deserialize_with = "choice")]
    decimal_handling_mode: DecimalMode,
    #[serde(deserialize_with = "choice")]
    time_precision_mode: TimeMode,
    #[serde(deserialize_with = "choice")]
    schema_name_adjustment_mode: NameMode,
    #[serde(deserialize_with = "choice")]
    field_name_adjustment_mode: NameMode,
}

impl DebeziumConfig {
    pub(super) fn check(&self) -> Result<()> {
        if !self.topic_prefix.as_deref().is_none_or(is_topic_name) {
            return Err(Error::config(
                "kafka.debezium.topic_prefix must be of ASCII letters, digits, `.`, `_` and `-`",
            ));
        }
        Ok(())
    }

    pub fn options(&self, name: &str) -> DebeziumOptions {
        DebeziumOptions {
            topic_prefix: self.topic_prefix.as_deref().unwrap_or(name).to_owned(),
            on_unfit_value: self.on_unfit_value,
            tombstones: self.tombstones_on_delete.unwrap_or(true),
            decimals: self.decimal_handling_mode,
            times: self.time_precision_mode,
            schema_names: self.schema_name_adjustment_mode,
            field_names: self.field_name_adjustment_mode,
        }
    }
}
