//! `[log]`

use serde::Deserialize;

use super::values::fields::choice;
use crate::log::LogFormat;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    #[serde(deserialize_with = "choice")]
    pub format: LogFormat,
}
