//! The code of the `rowtide` binary. `docs/architecture.md` is its map.
//!
//! The library exists so that the simulation can run the pipeline. Its API may change in any release.

pub mod cli;
pub mod commands;
pub mod config;
mod connect;
mod connector;
mod dry_run;
mod host;
mod http;
mod input;
mod loader;
pub mod log;
pub use log as log_queue;
mod monitor;
pub mod pipeline;
pub mod signals;
mod task;
pub mod terminal;
mod tokens;
mod verify;
