//! The loader, `rowtide load`, which applies each topic's events to a warehouse table.
//!
//! It sees Kafka and the warehouse only through the traits of `rowtide_core`.

mod continuity;
mod inspect;
mod status;
mod supervisor;
mod table_task;
#[cfg(test)]
mod tests;
mod topics;

pub use inspect::inspect_table;
pub use supervisor::Loader;
pub use topics::TopicFinder;
