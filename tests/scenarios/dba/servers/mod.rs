//! Versions, editions, replicas and settings of real servers.

mod cut_over;
mod large_objects;
mod standin_errors;
mod standin_idle_rows;
mod standin_releases;
