//! No change is lost or repeated when a process is killed or a server fails.

mod broker_faults;
mod commits;
mod coordinator_faults;
mod crashes;
mod registry_faults;
mod sql_faults;
