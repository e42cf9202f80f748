//! Three Apache Kafka nodes, which these scenarios share.

mod main_job;
mod rig;
