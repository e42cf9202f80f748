//! Three Apache Kafka nodes, which these scenarios share.

mod followers;
mod leaving;
mod main_job;
mod replicas;
mod rig;
