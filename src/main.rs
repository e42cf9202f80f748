//! Publishes the changes of SQL Server tables as Avro events on Kafka topics.

mod cli;
mod commands;
mod config;
mod connect;
mod http;
mod input;
mod json_log;
mod monitor;
mod pipeline;
mod terminal;
mod tokens;

use std::process::ExitCode;

use clap::Parser;
use rowtide_core::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use cli::{Cli, Command};
use config::{Config, LogFormat};

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Command::Completions { shell } = cli.command {
        return commands::completions(shell).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let config = match cli.command {
        // An image's health check does not know the file that `run` was given.
        Command::Health { .. } => Config::read_part(cli.config.as_deref()),
        Command::Migrate(_) => Ok(Config::default()),
        _ => Config::read(cli.config.as_deref()),
    };
    terminal::start_logs(match &config {
        Ok(config) => config.log.format,
        Err(_) => LogFormat::from_environment(),
    });
    let Err(error) = config.and_then(|config| run(cli.command, &config)) else {
        return ExitCode::SUCCESS;
    };
    tracing::error!("{error}");
    ExitCode::from(if error.kind == ErrorKind::Config {
        2
    } else {
        1
    })
}

fn run(command: Command, config: &Config) -> Result<()> {
    let cannot_start = |error| Error::permanent(format!("cannot start: {error}"));
    let runtime = tokio::runtime::Runtime::new().map_err(cannot_start)?;
    let result = runtime.block_on(async {
        let shutdown = on_signal().map_err(cannot_start)?;
        commands::dispatch(command, config, shutdown).await
    });
    // A call into a broker that is down may still be blocked, and nothing depends on its answer.
    runtime.shutdown_background();
    result
}

/// A token that Ctrl-C or SIGTERM cancels.
fn on_signal() -> std::io::Result<CancellationToken> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];

    let shutdown = CancellationToken::new();
    for mut signal in signals {
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
