pub mod plan;
pub mod poller;
