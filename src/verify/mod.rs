//! Compares source tables and warehouse tables with their topics, for `rowtide verify`.
//!
//! It sees the source, the state, Kafka and the warehouse only through the traits of `rowtide_core`.

mod checkpoint_poller;
mod compare;
mod differences;
mod inputs;
mod summary;
mod table;
mod target;

pub use differences::Mismatch;
pub use inputs::Inputs;
pub use summary::{Summary, Verdict};
pub use table::verify_table;
pub use target::{TargetInputs, verify_target};
