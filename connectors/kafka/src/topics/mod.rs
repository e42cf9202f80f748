//! Finds, describes and creates topics.

mod requests;
mod settings;

pub use requests::{
    check_creation, create, existing_partitions, find, id, ids, partitions, preview, settings,
    try_create,
};
pub use settings::{Purpose, SLOTS, Settings, check_slots};
