//! Cuts the digit of a time that none of a server's time types can hold: PostgreSQL's seventh.
//!
//! Invariant: a key is never cut, since two keys could become one. Neither is a time that goes to a
//! text column.

use rowtide_core::warehouse::{Field, RowSchema};
use rowtide_core::{ColumnType, Value};

use crate::capacity::{Capacity, resolution};
use crate::column::{Binding, Column};
use crate::server::Dialect;

/// The field with only the digits that its column keeps, if that is fewer than it has. `column` is
/// `None` if the loader has yet to create it.
pub fn shortened(
    dialect: &dyn Dialect,
    row_schema: &RowSchema,
    field: &Field,
    column: Option<&Column>,
) -> Option<Field> {
    let max = dialect.time_digits_max();
    let kind = match field.kind {
        ColumnType::Time { scale } if scale > max => ColumnType::Time { scale: max },
        ColumnType::Timestamp { scale } if scale > max => ColumnType::Timestamp { scale: max },
        _ => return None,
    };
    let is_key = row_schema
        .key
        .iter()
        .any(|&i| row_schema.fields[i] == *field);
    let is_text = column.is_some_and(|column| matches!(column.capacity, Capacity::Characters(_)));
    (!is_key && !is_text).then(|| Field {
        kind,
        ..field.clone()
    })
}

/// Rounds down. The server would round to the nearest, and so move the last instant of a day into
/// the next.
pub fn cut(columns: &[Binding], rows: &mut [Vec<Value>]) {
    for (i, binding) in columns.iter().enumerate().filter(|(_, c)| c.cuts_time) {
        if let ColumnType::Time { scale } | ColumnType::Timestamp { scale } = binding.field.kind {
            let resolution = resolution(scale.into());
            for row in &mut *rows {
                if let Value::Time(ticks) | Value::Timestamp(ticks) = &mut row[i] {
                    *ticks -= ticks.rem_euclid(resolution);
                }
            }
        }
    }
}

/// What `check` says about the columns that are cut, if there are any.
pub fn warning(columns: &[&str]) -> Option<String> {
    let noun = match columns {
        [] => return None,
        [_] => "column",
        _ => "columns",
    };
    Some(format!(
        "the seventh digit of a time is cut off in {noun} {}, since the server's time types have \
         six. A column of type text gets every digit",
        columns.join(", ")
    ))
}
