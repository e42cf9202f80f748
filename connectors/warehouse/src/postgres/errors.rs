//! Sorts the driver's errors by what can be done about them.

use std::error::Error as _;

use rowtide_core::{Error, ErrorKind};

pub fn classify(error: tokio_postgres::Error) -> Error {
    use ErrorKind::{Permanent, Stale, Transient};
    let Some(error) = error.as_db_error() else {
        return Error::transient(format!(
            "the connection to PostgreSQL failed: {}",
            causes(&error)
        ));
    };
    let code = error.code().code();
    let (kind, fix) = match (code.get(..2).unwrap_or_default(), code) {
        // Connections, deadlocks, scarce resources, shutdowns and timeouts.
        ("08" | "40" | "53" | "57", _) => (Transient, ""),
        // A lock that was not granted, a standby during a failover, and a stalled transaction.
        (_, "55P03" | "25006" | "25P03") => (Transient, ""),
        // A table, column or schema that someone has just made or removed.
        (_, "42P01" | "42P06" | "42P07" | "42703") => (Stale, ""),
        // These two may also come from such a race. If they last, the hint applies.
        (_, "42701") => (
            Stale,
            ". Add the column to the source table's exclude_columns",
        ),
        (_, "23505") => (
            Stale,
            ". Make the index one that is not unique, or that tells the keys apart",
        ),
        ("28", _) => (
            Permanent,
            ". Check the user in warehouse.url, and warehouse.password",
        ),
        (_, "3D000") => (Permanent, ". Check the database in warehouse.url"),
        (_, "42501") => (
            Permanent,
            ". Grant the user USAGE and CREATE on the schema, TEMPORARY on the database, and \
             ownership of the table",
        ),
        ("22" | "23", _) => (
            Permanent,
            ". Change the column or the constraint to allow it",
        ),
        _ => (Permanent, ""),
    };
    Error::new(
        kind,
        format!("PostgreSQL error {code}: {}{fix}", error.message()),
    )
}

pub fn causes(error: &tokio_postgres::Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
