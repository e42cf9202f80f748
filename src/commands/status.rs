//! `rowtide status`

use clap::Args;
use rowtide_core::{Error, Result};

use super::output::{print, print_verbatim};
use crate::config::Config;
use crate::reports::collect;

#[derive(Args)]
pub struct StatusArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn status(config: &Config, StatusArgs { json }: StatusArgs) -> Result<()> {
    let report = collect::status(config).await?;
    match json {
        true => print(serde_json::json!(report))?,
        false => print_verbatim(&report)?,
    };
    match report.healthy {
        true => Ok(()),
        false => Err(Error::permanent(format!(
            "connector {} is not healthy",
            config.name
        ))),
    }
}
