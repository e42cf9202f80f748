//! The stand-in as a client sees it, through tiberius.

mod activity;
mod bulk;
mod capture;
mod client;
mod clock;
mod columns;
mod databases;
mod dependents;
mod drivers;
mod faults;
mod language;
mod loading;
mod masks;
mod open_ddl;
mod partitions;
mod permissions;
mod queries;
mod renames;
mod row_security;
mod scale;
mod schema;
mod spellings;
mod storage;
mod tracking;
mod transactions;
mod values;
