//! Finds every problem that would stop `run` or `load`.
//!
//! Invariant: a check only reads. After a problem, every check that does not depend on it still
//! runs.

pub mod config;
pub mod connector;
pub mod findings;
pub mod loader;
