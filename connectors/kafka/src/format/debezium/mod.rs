//! The format of Debezium's SQL Server connector.
//!
//! Invariant: a value that Debezium publishes correctly is the same here. A value that Debezium's
//! type cannot hold is an error, unless the operator chose to clamp it.

mod column;
mod defaults;
mod envelope;
mod names;

pub use column::ConnectColumn;
pub use envelope::{Envelope, VERSION, finer_times, header_name, partner};
pub use names::{Prefixes, field_name, legal_namespace};
