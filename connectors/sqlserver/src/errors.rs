//! Classifies the driver's errors by whether a retry can help, and adds the fix to their messages.

use rowtide_core::{Error, ErrorKind, Result};
use tiberius::error::{Error as DriverError, TokenError};

/// An error of this class or higher is a fault of the server, such as a full disk, and not of the
/// statement.
const SERVER_FAULT_CLASS: u8 = 17;

pub fn classify(error: DriverError) -> Error {
    match error {
        DriverError::Server(error) => classify_server_error(&error),
        DriverError::Io { message, .. } => {
            Error::transient(format!("the connection to SQL Server failed: {message}"))
        }
        // A response that was cut short looks like a protocol error.
        DriverError::Protocol(_) | DriverError::Tls(_) => {
            Error::transient(format!("the connection to SQL Server failed: {error}"))
        }
        error => Error::permanent(format!("SQL Server's answer cannot be used: {error}")),
    }
}

fn classify_server_error(error: &TokenError) -> Error {
    use ErrorKind::{Permanent, Stale, Transient, Unreachable};
    let (kind, fix) = match error.code() {
        207 if error.message().contains("__$command_id") => (
            Permanent,
            "Install SQL Server 2016 SP1 or later, which records the order of changes",
        ),
        // A column, object or procedure is unknown, or capture or snapshot isolation is off.
        207 | 208 | 2801 | 2812 | 3952 | 22105 | 22901 | 22985 => (Stale, ""),
        313 => (
            Stale,
            "The range is outside what CDC holds, or the login is not in the capture instance's \
             gating role",
        ),
        229 | 230 | 262 | 297 | 300 | 916 | 22904 | 22981 => (
            Permanent,
            "Grant the login SELECT on the table and on schema cdc (for Change Tracking, SELECT \
             and VIEW CHANGE TRACKING on the table)",
        ),
        18456 => (Permanent, "Check source.user and source.password"),
        4060 => (
            Unreachable,
            "Check source.database, and that the login has a user in it",
        ),
        // These are deadlocks, lock timeouts, disturbed scans, lost row versions and a lack of
        // resources.
        601 | 701 | 1204 | 1205 | 1222 | 3958 | 3961 | 8645 | 10928 | 10929 => (Transient, ""),
        // The database is recovering, restoring, offline, in single-user mode or failing over.
        922 | 924 | 927 | 942 | 952 | 976 | 978 | 983 | 6005 | 18401 => (Transient, ""),
        // Microsoft documents these as transient on Azure SQL.
        615 | 926 | 4221 | 40197 | 40501 | 40613 | 49918..=49920 => (Transient, ""),
        _ if error.class() >= SERVER_FAULT_CLASS => (Transient, ""),
        _ => (Permanent, ""),
    };
    with_fix(error, kind, fix)
}

pub fn with_fix(error: &TokenError, kind: ErrorKind, fix: &str) -> Error {
    let (code, message) = (error.code(), error.message());
    let message = format!("SQL Server error {code}: {message} {fix}");
    Error::new(kind, message.trim_end())
}

/// Returns `None` if the server has no such object, or denies it to this login.
pub fn if_available<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind, ErrorKind::Permanent | ErrorKind::Stale) => Ok(None),
        Err(error) => Err(error),
    }
}
