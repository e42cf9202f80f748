//! Refuses column types and values that would lose data, and says which type to use instead.
//!
//! Invariant: a value that a server would round, truncate or refuse never reaches it. A column's
//! size is checked against the values that arrive, not against the source's type, so a source may
//! widen a type long before its target has to.

use rowtide_core::warehouse::{Destination, Field};
use rowtide_core::{Error, Result, Value};

use crate::capacity::{Capacity, NUL};
use crate::column::{Binding, Column, Role, staged};
use crate::server::Dialect;

const KEY_CHARS_SHOWN: usize = 100;

pub fn check_type(dialect: &dyn Dialect, field: &Field, column: &Column, role: Role) -> Result<()> {
    let is_accepted = match (role, column.capacity) {
        (Role::IsLive, capacity) => capacity == Capacity::Bool,
        (Role::UpdatedAt, Capacity::TimestampOffset(_)) => true,
        (_, capacity) => capacity.accepts(field.kind),
    };
    let wanted = match role {
        Role::UpdatedAt => dialect.syntax().now_type.to_owned(),
        _ => dialect.declare(field, false),
    };
    match is_accepted {
        true => Ok(()),
        false => Err(Error::permanent(format!(
            "column {} is {}, which cannot hold values of type {}. Change its type to {wanted}",
            column.name, column.declared, field.declared
        ))),
    }
}

pub fn check_values(
    dialect: &dyn Dialect,
    table: &Destination,
    columns: &[Binding],
    rows: &[Vec<Value>],
) -> Result<()> {
    for row in rows {
        for (i, Binding { field, column, .. }) in staged(columns) {
            let Some(violation) = column.capacity.violation(&row[i], field.kind) else {
                continue;
            };
            let wanted = match dialect.declare(field, false) {
                _ if violation == NUL => "bytea".into(),
                natural if natural == column.declared => "a wider one".into(),
                natural => natural,
            };
            return Err(Error::permanent(format!(
                "a value of {}{} {violation} for column {}, which is {}. Change its type to {wanted}",
                table.source,
                describe_key(columns, row),
                column.name,
                column.declared,
            )));
        }
    }
    Ok(())
}

fn describe_key(columns: &[Binding], row: &[Value]) -> String {
    let key = columns.iter().zip(row).filter(|(c, _)| c.role == Role::Key);
    let parts = key.map(|(Binding { field, .. }, value)| {
        let text: String = value
            .text(field.kind)
            .chars()
            .take(KEY_CHARS_SHOWN)
            .collect();
        format!("{} = {text:?}", field.name)
    });
    match parts.collect::<Vec<_>>().join(", ") {
        key if key.is_empty() => key,
        key => format!(" at key ({key})"),
    }
}
