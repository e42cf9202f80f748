//! What each command does.

mod check;
mod enable;
mod last_run;
pub mod load;
mod migrate;
mod run;
mod state;
mod status;
mod tail;
pub mod verify;

use std::fmt::Display;
use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use futures_util::FutureExt;
use rowtide_core::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::cli::{Cli, Command};
use crate::config::Config;
use crate::terminal::one_line;

pub async fn dispatch(
    command: Command,
    config: &Config,
    shutdown: CancellationToken,
) -> Result<()> {
    let task = match command {
        Command::Run(arguments) => return run::run(config, arguments, shutdown).await,
        Command::Load(arguments) => return load::load(config, arguments, shutdown).await,
        Command::Tail(arguments) => {
            let tail = shutdown.run_until_cancelled(tail::tail(config, arguments));
            return tail.await.unwrap_or(Ok(()));
        }
        Command::Completions { shell } => return completions(shell),
        Command::Migrate(arguments) => return migrate::migrate(&arguments),
        Command::Check(arguments) => check::check(config, arguments).boxed_local(),
        Command::Enable(arguments) => enable::enable(config, arguments).boxed_local(),
        Command::Status(arguments) => status::status(config, arguments).boxed_local(),
        Command::Health { ready } => health(config, ready).boxed_local(),
        Command::Verify(arguments) => verify::verify(config, arguments).boxed_local(),
        Command::Resync(arguments) => state::resync(config, arguments).boxed_local(),
        Command::State(command) => state::dispatch(config, command).boxed_local(),
    };
    let outcome = shutdown.run_until_cancelled(task).await;
    outcome.unwrap_or_else(|| Err(interrupted()))
}

pub fn interrupted() -> Error {
    Error::permanent("interrupted")
}

fn completions(shell: Shell) -> Result<()> {
    // The generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rowtide", &mut script);
    print_verbatim(String::from_utf8_lossy(&script).trim_end()).map(drop)
}

async fn health(config: &Config, ready: bool) -> Result<()> {
    let unset = || Error::config("http.listen is not set, so there is no server to ask");
    let address = config.http.listen.ok_or_else(unset)?;
    crate::http::probe(address, if ready { "/readyz" } else { "/healthz" }).await?;
    print("ok").map(drop)
}

/// Prints a line of a command's result, with its control characters escaped. `false` if the reader
/// has gone, as `head` does.
pub(crate) fn print(line: impl Display) -> Result<bool> {
    print_verbatim(one_line(line))
}

/// As [`print`], for text of several lines, in which the caller has escaped users' text.
fn print_verbatim(text: impl Display) -> Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(cannot_print(&error)),
    }
}

pub fn cannot_print(error: &io::Error) -> Error {
    Error::permanent(format!("cannot print the result: {error}"))
}
