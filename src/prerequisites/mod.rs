//! Finds what the database and the login still lack. `enable` and `check` both use it.

mod capture;
mod find;
mod prerequisite;

pub use find::{SourceLogin, find, find_for_enable};
pub use prerequisite::Prerequisite;
