//! The code of the `rowtide` binary. `docs/architecture.md` is its map.
//!
//! The library exists so that the simulation can run the pipeline. Its API may change in any release.

mod check;
pub mod commands;
pub mod config;
mod connect;
mod connector;
mod connector_view;
mod dry_run;
mod host;
mod http;
mod input;
mod loader;
pub mod log;
pub use log as log_queue;
mod migrate;
mod monitor;
pub mod pipeline;
mod prerequisites;
mod reports;
mod requests;
pub mod signals;
mod task;
pub mod terminal;
mod tokens;
mod verify;

pub use commands::cli;
