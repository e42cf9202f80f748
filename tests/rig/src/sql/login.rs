//! Logins to SQL Server, and the application names that tell its clients apart.

use serde::Serialize;

/// The application name with which the product logs in.
pub const APPLICATION: &str = "rowtide";

/// The application name with which Debezium logs in.
pub const DEBEZIUM_APPLICATION: &str = "debezium";

#[derive(Clone, Debug, Serialize)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
}
