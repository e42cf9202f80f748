//! What each command does.

mod connector;
mod run;
mod state;
mod tail;
pub mod verify;

use std::fmt::Display;
use std::io::Write;

use rowtide_core::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::cli::{Cli, Command};
use crate::config::Config;

pub async fn dispatch(cli: Cli, shutdown: CancellationToken) -> Result<()> {
    let config = Config::read(cli.config.as_deref())?;
    let interrupted = || Err(Error::permanent("interrupted"));
    match cli.command {
        Command::Run(arguments) => run::run(&config, arguments, shutdown).await,
        Command::Tail(arguments) => shutdown
            .run_until_cancelled(tail::tail(&config, arguments))
            .await
            .unwrap_or(Ok(())),
        Command::Verify(arguments) => {
            let verify = verify::verify(&config, arguments);
            shutdown
                .run_until_cancelled(verify)
                .await
                .unwrap_or_else(interrupted)
        }
        Command::Resync(arguments) => {
            let resync = state::resync(&config, arguments.table);
            shutdown
                .run_until_cancelled(resync)
                .await
                .unwrap_or_else(interrupted)
        }
        Command::State(command) => {
            let command = state::dispatch(&config, command);
            shutdown
                .run_until_cancelled(command)
                .await
                .unwrap_or_else(interrupted)
        }
    }
}

/// Prints a line of a command's result. `false` if the reader has gone, as `head` does.
fn print(line: impl Display) -> Result<bool> {
    match writeln!(std::io::stdout(), "{line}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::permanent(format!(
            "cannot print the result: {error}"
        ))),
    }
}
