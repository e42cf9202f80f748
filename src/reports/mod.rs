//! What `status` and `state show` report. Scripts depend on the JSON of both.

pub mod collect;
mod last_run;
pub mod state;
mod status;
