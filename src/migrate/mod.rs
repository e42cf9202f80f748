//! Translates a Debezium connector's JSON config into a rowtide config.
//!
//! Invariant: every option is either carried over or listed in a note, and no secret is written.
//! An option's value is therefore written only if that option is known to hold no secret. A config
//! that could publish more than Debezium did gets a line that makes every command refuse it, until
//! a person deletes that line.

mod budget;
mod columns;
mod names;
mod options;
mod render;
mod settings;
mod tables;
mod translate;
mod unmapped;

pub use settings::Overrides;
pub use translate::translate;
