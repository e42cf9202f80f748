//! What an operator needs to know of the server, and the statements that set it up.
//!
//! Invariant: only [`SqlServer::apply`] writes. What a login may not see is `None`, not an error.

mod ddl;
mod remedy;
mod setup;
mod vitals;

use rowtide_core::{ErrorKind, Result};

pub use remedy::{Fix, NewInstance};
pub use setup::{Instance, Setup, TableRights, TableSetup, Uncaptured};
pub use vitals::CaptureAges;

#[cfg(doc)]
use crate::SqlServer;

/// `None` where the server has no such object, or denies it to this login.
fn if_offered<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(error) if matches!(error.kind, ErrorKind::Permanent | ErrorKind::Stale) => Ok(None),
        Err(error) => Err(error),
    }
}
