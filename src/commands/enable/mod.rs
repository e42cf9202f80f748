//! `rowtide enable`

mod capture;
pub mod needs;

use rowtide_core::{Error, ErrorKind, Feed, Result, Secret, Source, quote};
use rowtide_sqlserver::{ConnectOptions, Login, SqlServer, inspect};
use tracing::{error, info, warn};

use super::{print, print_verbatim};
use crate::cli::EnableArgs;
use crate::config::Config;
use crate::connect;
use crate::pipeline::feeds;
use needs::{Need, Reader};

const ADMIN_PASSWORD: &str = "ROWTIDE_ADMIN_PASSWORD";

pub async fn enable(config: &Config, arguments: EnableArgs) -> Result<()> {
    let tables = config.required_tables()?;
    let own = connect::source(config)?;
    let admin = arguments.admin_user.map(|user| as_admin(config, user));
    let admin = admin.transpose()?;
    let server = admin.as_ref().unwrap_or(&own);
    let database = server.database().await.map_err(|error| match admin {
        Some(_) => error.context("as --admin-user"),
        None if error.kind == ErrorKind::Unreachable => Error::permanent(format!(
            "{error}. If the login has no user yet, --admin-user can make one"
        )),
        None => error,
    })?;
    // Only a SQL login is named in the config.
    let can_make_user = admin.is_some() && !config.source.user.is_empty();
    let reader = match inspect::setup(&own).await {
        Ok(setup) => Reader::User(&own, setup),
        // The administrator got in, so the server is there and the login has no user.
        Err(error) if can_make_user && error.kind == ErrorKind::Unreachable => {
            Reader::Login(config.source.user.clone())
        }
        Err(error) => return Err(error),
    };
    let needs = needs::find(config, server, &database, &reader).await?;
    let (notes, needs): (Vec<_>, Vec<_>) = needs.into_iter().partition(|need| need.is_note);
    let (fixable, others): (Vec<_>, Vec<_>) = needs.iter().partition(|n| n.remedy.is_some());
    // First, since one of these can be why a statement fails.
    others.iter().for_each(|need| error!("{need}"));
    notes.iter().for_each(|note| warn!("{note}"));

    if !fixable.is_empty() {
        print(format_args!("USE {};", quote(&database.name)))?;
    }
    for need in &fixable {
        let Some(remedy) = &need.remedy else { continue };
        print(format_args!("-- {need}"))?;
        print_verbatim(remedy)?;
        if arguments.apply.apply {
            inspect::apply(server, remedy)
                .await
                .map_err(|error| refused(need, error))?;
        }
    }
    if admin.is_some() && feeds(&tables).contains(&Feed::Cdc) {
        tell_retention(config, server).await?;
    }
    match (fixable.len(), arguments.apply.apply) {
        (0, _) if others.is_empty() => info!("capture is on, and the login can read it"),
        (0, _) => {}
        (count, true) => info!("ran {count} statements. `rowtide check` confirms the rest"),
        (_, false) => info!("this is a preview. Run it as an administrator, or add --apply"),
    }
    match others.len() {
        0 => Ok(()),
        count => Err(Error::permanent(format!(
            "no statement can settle {count} of the prerequisites"
        ))),
    }
}

/// The administrator can read the cleanup job's setting, and the connector's login seldom can.
async fn tell_retention(config: &Config, admin: &SqlServer) -> Result<()> {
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

fn refused(need: &Need, error: Error) -> Error {
    Error::permanent(format!(
        "the last statement failed ({need}). Turning capture on takes an administrator, whom \
         --admin-user names; the statements before it have been run. {error}"
    ))
}
