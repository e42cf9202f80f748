//! Compares tables with their topics, for `rowtide verify`.

pub mod differences;
