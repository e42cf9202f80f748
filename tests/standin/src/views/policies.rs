//! The views of row-level security. To a login that may only read the table, they look empty.

use super::view::{Rows, Source, View};
use crate::context::Context;
use crate::types::Value;

const NULL: Value = Value::Null;

pub static VIEWS: [View; 2] = [
    View {
        name: "security_policies",
        columns: "name sysname, object_id int, schema_id int, type char(2)?, \
            type_desc nvarchar(60)?, create_date datetime, modify_date datetime, is_enabled bit, \
            is_schema_bound bit",
        source: Source::Catalog(policies),
    },
    View {
        name: "security_predicates",
        columns: "object_id int, security_predicate_id int, target_object_id int, \
            predicate_definition nvarchar(max)?, predicate_type int?, \
            predicate_type_desc nvarchar(60)?, operation int?, operation_desc nvarchar(60)?",
        source: Source::Catalog(predicates),
    },
];

fn policies(context: &Context) -> Rows {
    let rows = context.visible_modules().filter_map(|module| {
        let ((code, kind), is_enabled) = (module.kind(), module.policy()?.is_enabled);
        Some(row![
            &module.name,
            module.id,
            module.schema,
            code,
            kind,
            module.created,
            module.modified,
            is_enabled,
            true
        ])
    });
    rows.collect()
}

fn predicates(context: &Context) -> Rows {
    let mut rows = Rows::new();
    for module in context.visible_modules() {
        for filter in module.policy().iter().flat_map(|policy| &policy.filters) {
            rows.push(row![
                module.id,
                filter.id,
                filter.table,
                &filter.definition,
                0,
                "FILTER",
                NULL,
                NULL
            ]);
        }
    }
    rows
}
