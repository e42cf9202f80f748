//! Changes to a database's catalog: DDL, permissions, and turning capture on and off.
//!
//! Invariant: an [`Editor`] works on copies, inside a statement that rolls back whole, so any step
//! may fail without undoing the steps before it.

mod alter;
mod capture;
mod definition;
mod editor;
mod foreign_keys;
mod masks;
mod modules;
mod partitions;
mod row_security;
mod security;
mod storage;
mod switch;
mod tables;
mod transfer;

pub use alter::{rename_column, rename_table};
pub use capture::{
    NewInstance, add_instance, disable_capture, drop_instance, enable_capture, purge,
    raise_watermark,
};
pub use definition::define;
pub use editor::Editor;
pub use foreign_keys::check_foreign_keys;
pub use security::secure;
pub use tables::create_result_table;
