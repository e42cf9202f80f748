//! What rowtide must not take on trust from Kafka or the registry, on one broker.

mod adoption;
mod commits;
mod open_files;
mod registry;
mod requests;
mod resync;
mod settings;
mod undecodable;
