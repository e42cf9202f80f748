//! System views and CDC's metadata tables. A query reads a temporary copy of each.

mod capture;
mod dependents;
mod objects;
mod policies;
mod server;
mod storage;
mod view;

pub use capture::{LOG_STATS, TABLES as CDC_TABLES};
pub use objects::type_name;
pub use view::{Rows, View, columns};

use crate::types::Collation;

/// A view in the schema `sys`.
pub fn system(name: &str, collation: Collation) -> Option<&'static View> {
    let mut views = objects::VIEWS
        .iter()
        .chain(&dependents::VIEWS)
        .chain(&policies::VIEWS)
        .chain(&storage::VIEWS)
        .chain(&server::VIEWS)
        .chain(&capture::VIEWS);
    views.find(|view| collation.same_name(view.name, name))
}

pub fn cdc_table(name: &str) -> &'static View {
    CDC_TABLES
        .iter()
        .find(|view| view.name == name)
        .expect("only these tables are generated")
}
