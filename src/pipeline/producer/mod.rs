//! The third stage. Each table's producer readies its topics and schemas, and encodes its events.
//! One committer sends the records of all tables, and saves their checkpoints.

pub mod committer;
pub mod prepared;
pub mod sweep;
pub mod table_producer;
pub mod topic_poller;
pub mod topics;
