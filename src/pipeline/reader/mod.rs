//! The first stage. The reader decides what to read next from SQL Server, and reads it in batches.

pub mod changes;
pub mod initial_load;
pub mod plan;
pub mod poller;
pub mod retention;
pub mod scan;
pub mod table_reader;
