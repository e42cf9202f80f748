//! `rowtide enable`

use clap::Args;
use rowtide_core::{Error, Feed, Result, Secret, quote};
use rowtide_sqlserver::{ConnectOptions, Login, SqlServer, inspect, is_lock_timeout};
use tracing::{error, info, warn};

use super::output::{print, print_verbatim};
use crate::config::Config;
use crate::connect;
use crate::pipeline::feeds;
use crate::prerequisites::{self, Prerequisite};

const ADMIN_PASSWORD: &str = "ROWTIDE_ADMIN_PASSWORD";

#[derive(Args)]
pub struct EnableArgs {
    /// Look and apply as this login, whose password is in ROWTIDE_ADMIN_PASSWORD. The grants still
    /// go to source.user
    #[arg(long, value_name = "LOGIN")]
    admin_user: Option<String>,

    /// Capture large objects although `max text repl size` then makes the application's larger
    /// writes to them fail
    #[arg(long)]
    accept_write_limit: bool,

    /// Carry it out. Without this, the command only shows what it would do
    #[arg(long)]
    apply: bool,
}

pub async fn enable(config: &Config, arguments: EnableArgs) -> Result<()> {
    let tables = config.required_tables()?;
    let source = connect::source(config)?;
    let admin = arguments.admin_user.map(|user| as_admin(config, user));
    let admin = admin.transpose()?;
    let server = admin.as_ref().unwrap_or(&source);
    let accepts = arguments.accept_write_limit;
    let found = prerequisites::find_for_enable(config, &source, admin.as_ref(), accepts);
    let (database, unmet) = found.await?;
    let (notes, unmet): (Vec<_>, Vec<&Prerequisite>) = unmet.iter().partition(|p| p.is_note);
    let manual = Vec::from_iter(unmet.iter().filter(|p| p.fix.is_none()));
    let fixable = Vec::from_iter(unmet.iter().filter_map(|p| Some((p, p.fix.as_ref()?))));
    // These are logged first, since one of them can be the reason that a statement fails.
    manual.iter().for_each(|unmet| error!("{unmet}"));
    notes.iter().for_each(|note| warn!("{note}"));

    if !fixable.is_empty() {
        print(format_args!("USE {};", quote(&database.name)))?;
    }
    for &(prerequisite, fix) in &fixable {
        print(format_args!("-- {prerequisite}"))?;
        print_verbatim(fix)?;
        if arguments.apply {
            let applied = inspect::apply(server, fix).await;
            applied.map_err(|error| fix_failed(prerequisite, error))?;
        }
    }
    if admin.is_some() && feeds(&tables).contains(&Feed::Cdc) {
        log_retention(config, server).await?;
    }
    match (fixable.len(), arguments.apply) {
        (0, _) if manual.is_empty() => info!("capture is on, and the login can read it"),
        (0, _) => {}
        (count, true) => info!("ran {count} statements. `rowtide check` confirms the rest"),
        (_, false) => info!("this is a preview. Run it as an administrator, or add --apply"),
    }
    match manual.len() {
        0 => Ok(()),
        count => Err(Error::permanent(format!(
            "no statement can settle {count} of the prerequisites"
        ))),
    }
}

/// Logs the cleanup job's retention, which an administrator can read and the connector's login
/// seldom can.
async fn log_retention(config: &Config, admin: &SqlServer) -> Result<()> {
    let period = inspect::retention(admin, Feed::Cdc).await?;
    if let Some(period) = period.filter(|period| Some(*period) != config.health.cdc_retention) {
        let minutes = period.as_secs() / 60;
        info!("set health.cdc_retention = \"{minutes}m\", which is what the cleanup job keeps");
    }
    Ok(())
}

fn as_admin(config: &Config, user: String) -> Result<SqlServer> {
    let password = std::env::var(ADMIN_PASSWORD).map_err(|_| {
        Error::config(format!(
            "--admin-user needs its password in {ADMIN_PASSWORD}"
        ))
    })?;
    let password = Secret::fixed(password);
    Ok(SqlServer::new(ConnectOptions {
        login: Login::Sql { user, password },
        read_only: false,
        ..config.source.connect_options()?
    }))
}

fn fix_failed(prerequisite: &Prerequisite, error: Error) -> Error {
    if is_lock_timeout(&error) {
        return Error::permanent(format!(
            "the last statement gave up waiting for a lock ({prerequisite}), so that the \
             application does not queue behind it. Run this again when no long transaction is \
             open; the statements before it have been run. {error}"
        ));
    }
    Error::permanent(format!(
        "the last statement failed ({prerequisite}). Turning capture on takes an administrator, whom \
         --admin-user names; the statements before it have been run. {error}"
    ))
}
