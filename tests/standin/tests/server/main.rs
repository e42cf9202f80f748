//! The stand-in as a client sees it, through tiberius.

mod bulk;
mod capture;
mod client;
mod databases;
mod drivers;
mod faults;
mod language;
mod permissions;
mod scale;
mod schema;
mod tracking;
mod transactions;
mod values;
