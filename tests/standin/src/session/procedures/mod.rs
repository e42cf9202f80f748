//! System procedures.

mod capture;
mod jobs;
mod odbc;
mod procedure;
mod reports;
mod system;

use procedure::Procedure;

use crate::types::Collation;

pub fn find(name: &str, collation: Collation) -> Option<&'static Procedure> {
    let families = [
        &capture::PROCEDURES[..],
        &jobs::PROCEDURES,
        &odbc::PROCEDURES,
        &reports::PROCEDURES,
        &system::PROCEDURES,
    ];
    families
        .into_iter()
        .flatten()
        .find(|procedure| collation.same_name(procedure.name, name))
}
