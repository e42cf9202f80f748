//! Finds the prerequisites for `enable`, which may run before the login has a user or Kafka exists.

use std::time::Duration;

use rowtide_core::{Database, Error, ErrorKind, Result, Source};
use rowtide_sqlserver::{SqlServer, inspect};
use tokio::time::timeout;
use tracing::warn;

use super::find::{Inputs, find};
use super::login::SourceLogin;
use super::prerequisite::Prerequisite;
use super::stored::Stored;
use crate::config::Config;

const STATE_TIMEOUT: Duration = Duration::from_secs(5);
/// The capture job scans the log every 5 seconds, or every 20 on Azure SQL Database.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(30);

/// `source` is connected as the login that `run` uses. Only `admin` can find out that this login
/// has no user in the database yet.
pub async fn find_for_enable(
    config: &Config,
    source: &SqlServer,
    admin: Option<&SqlServer>,
    accepts_write_limit: bool,
) -> Result<(Database, Vec<Prerequisite>)> {
    let server = admin.unwrap_or(source);
    let database = server.database().await.map_err(|error| match admin {
        Some(_) => error.context("as --admin-user"),
        None if error.kind == ErrorKind::Unreachable => Error::permanent(format!(
            "{error}. If the login has no user yet, --admin-user can make one"
        )),
        None => error,
    })?;
    // The config names the login only if it is a SQL login.
    let can_create_user = admin.is_some() && !config.source.user.is_empty();
    let login = match inspect::setup(source).await {
        Ok(setup) => SourceLogin::WithUser(source, setup),
        // The administrator could connect, so the server is up and the login lacks a user.
        Err(error) if can_create_user && error.kind == ErrorKind::Unreachable => {
            SourceLogin::WithoutUser(config.source.user.clone())
        }
        Err(error) => return Err(error),
    };
    let mut inputs = Inputs {
        server,
        database: &database,
        login: &login,
        stored: None,
        capture_timeout: CAPTURE_TIMEOUT,
        accepts_write_limit,
    };
    let mut found = find(config, &inputs).await?;
    if found.depends_on_state
        && let Some(stored) = read_stored(config).await
    {
        (inputs.stored, inputs.capture_timeout) = (Some(&stored), Duration::ZERO);
        found = find(config, &inputs).await?;
    }
    Ok((database, found.unmet))
}

async fn read_stored(config: &Config) -> Option<Stored> {
    let cause = match timeout(STATE_TIMEOUT, Stored::read(config)).await {
        Ok(Ok(stored)) => return Some(stored),
        Ok(Err(error)) => error.message,
        Err(_) => format!("no answer within {STATE_TIMEOUT:?}"),
    };
    warn!(
        "the checkpoints cannot be read ({cause}). If the connector has run before, this does not \
         know what was renamed, what has been published or which capture instance is in use"
    );
    None
}
