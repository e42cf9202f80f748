//! HAS_PERMS_BY_NAME. It gives NULL for a question that the server does not understand.

use crate::catalog::security::Securable;
use crate::context::Context;
use crate::syntax::ast::{UNMASK, VIEW_ANY_DATABASE, VIEW_SERVER_STATE};
use crate::syntax::name_in_string;
use crate::types::{Payload, Value};

pub(super) fn has_permission(context: &Context, values: &[Value]) -> Option<bool> {
    let text = |at: usize| {
        values
            .get(at)
            .filter(|value| !value.is_null())
            .map(Value::str)
    };
    let (permission, rights) = (text(2)?.to_ascii_uppercase(), &context.rights);
    let class = text(1).map(str::to_ascii_uppercase);
    let column = text(3);
    if column.is_some()
        && (class.as_deref() != Some("OBJECT") || !text(4)?.eq_ignore_ascii_case("COLUMN"))
    {
        return None;
    }
    Some(match class.as_deref() {
        None | Some("SERVER") => match permission.as_str() {
            VIEW_SERVER_STATE => rights.views_server_state,
            VIEW_ANY_DATABASE => rights.views_any_database,
            _ => rights.is_sysadmin,
        },
        Some("DATABASE") if permission == "VIEW DATABASE STATE" => rights.views_database_state(),
        Some("DATABASE") => rights.has(&permission, &[]),
        _ if permission == UNMASK && context.server.release().precedes_2022() => return None,
        Some("SCHEMA") => context
            .catalog()
            .schema_id(name_in_string(text(0)?)?.object())
            .is_some_and(|id| rights.has(&permission, &[Securable::Schema(id)])),
        Some("OBJECT") => has_on_object(context, &permission, text(0)?, column)?,
        Some(_) => return None,
    })
}

fn has_on_object(
    context: &Context,
    permission: &str,
    object: &str,
    column: Option<&str>,
) -> Option<bool> {
    let name = name_in_string(object)?;
    let view = context.catalog().find_view(&name).cloned();
    let Some(table) = view.or_else(|| context.table(&name).ok()) else {
        return Some(false);
    };
    let Some(column) = column else {
        return Some(context.rights.has_on(permission, &table));
    };
    let position = |name: &str| table.position(name, context.collation()).ok();
    let at = position(column).or_else(|| position(name_in_string(column)?.object()));
    Some(at.is_some_and(|at| {
        context
            .rights
            .has_on_column(permission, &table, &table.columns[at])
    }))
}
