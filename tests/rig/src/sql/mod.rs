//! The rig's SQL Server, and a client of it for scenarios.

mod cell;
mod client;
mod login;
mod lsn;
mod server;

pub use self::client::{Row, Sql, literal};
pub use self::login::{APPLICATION, DEBEZIUM_APPLICATION, Login};
pub use self::lsn::Lsn;
pub use self::server::{SERVER_VARIABLE, STATEMENTS_VARIABLE, Server};
