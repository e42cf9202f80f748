//! The HTTP server for health and metrics, and the client with which `rowtide health` calls it.

mod metrics;
mod probe;
mod server;

pub use metrics::Metrics;
pub use probe::probe;
pub use server::{Monitored, Server};
