//! Scenarios: the real binary against the rig. `docs/testing.md` says how to run and write them.

mod backlog;
mod broker_faults;
mod common;
mod crashes;
mod judges;
mod key_schema;
mod life;
mod names;
mod oversize;
mod retention;
mod running;
mod security;
mod shutdown;
mod sql_faults;
mod startup;
mod statements;
mod stream;
mod tables;
mod tail;
mod topics;
mod transactions;
mod types;
mod values;
mod verify;
mod warehouse;
mod workers;
