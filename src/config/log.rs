//! `[log]`

use serde::Deserialize;

use super::fields::choice;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    /// For saying that the config cannot be read.
    pub fn from_environment() -> Self {
        let asked = std::env::var("ROWTIDE_LOG__FORMAT").unwrap_or_default();
        asked.trim().parse().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    #[serde(deserialize_with = "choice")]
    pub format: LogFormat,
}
