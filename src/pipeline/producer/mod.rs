pub mod committer;
pub mod topics;
