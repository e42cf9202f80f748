//! What is published and where: types, values, names, topics and schemas.

mod key_schema;
mod names;
mod oversize;
mod topic_settings;
mod topics;
pub mod types;
mod values;
