//! The views of foreign keys and triggers. A login sees those of the tables that it sees.

use super::view::{Rows, Source, View};
use crate::catalog::module::Body;
use crate::context::Context;
use crate::syntax::ast::OnDelete;

pub static VIEWS: [View; 2] = [
    View {
        name: "foreign_keys",
        columns: "name sysname, object_id int, schema_id int, parent_object_id int, \
            referenced_object_id int?, is_disabled bit, delete_referential_action tinyint?, \
            delete_referential_action_desc nvarchar(60)?",
        source: Source::Catalog(foreign_keys),
    },
    View {
        name: "triggers",
        columns: "name sysname, object_id int, parent_id int, is_disabled bit, \
            is_instead_of_trigger bit",
        source: Source::Catalog(triggers),
    },
];

fn foreign_keys(context: &Context) -> Rows {
    let rows = context.visible_modules().filter_map(|module| {
        let Body::ForeignKey(key) = &module.body else {
            return None;
        };
        let (code, action) = match key.on_delete {
            OnDelete::NoAction => (0, "NO_ACTION"),
            OnDelete::Cascade => (1, "CASCADE"),
            OnDelete::SetNull => (2, "SET_NULL"),
        };
        Some(row![
            &module.name,
            module.id,
            module.schema,
            key.table,
            key.referenced,
            false,
            code,
            action
        ])
    });
    rows.collect()
}

fn triggers(context: &Context) -> Rows {
    let rows = context.visible_modules().filter_map(|module| {
        let Body::Trigger(trigger) = &module.body else {
            return None;
        };
        Some(row![
            &module.name,
            module.id,
            trigger.table,
            false,
            trigger.is_instead
        ])
    });
    rows.collect()
}
