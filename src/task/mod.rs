//! What every long-running task uses, in `run` and in `load`: retries, permits and stall detection.

pub mod activity;
pub mod permits;
pub mod probe;
pub mod retry;
