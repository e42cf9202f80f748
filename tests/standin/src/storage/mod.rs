//! Databases on disk: one SQLite file each, in WAL mode, so that readers block nobody.

pub mod capture;
pub mod commits;
mod database;
pub mod functions;
pub mod job;
pub mod layout;
pub mod record;
pub mod schema_locks;
pub mod spellings;
pub mod stage;
mod store;

pub use database::{Database, Settings, Snapshot, WriteLock};
pub use store::Store;
