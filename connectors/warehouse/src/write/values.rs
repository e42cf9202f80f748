//! Fits values to their columns, or says which does not fit and what to do about it.
//!
//! Invariant: a value that a server would round or truncate never reaches it. Fitting a value twice
//! changes nothing more.

use rowtide_core::warehouse::{Apply, Change, WriteMode};
use rowtide_core::{ColumnType, Error, Result, Value};

use crate::capacity::{Capacity, NUL, resolution};
use crate::column::{Binding, Role};
use crate::server::joined;
use crate::target::Target;

const KEY_CHARS_SHOWN: usize = 100;

/// Returns the number of values in which NUL was replaced. A delete whose key does not fit is taken
/// out, since the table cannot have that row.
pub fn fit(target: &Target, changes: &mut Vec<Change>, mode: WriteMode) -> Result<u64> {
    let (apply, mut replaced, mut refusal) = (target.table.apply, 0, None);
    changes.retain_mut(|change| {
        let is_retired = change.is_delete() && apply != Apply::Staging;
        let absent = if is_retired {
            Value::Unavailable
        } else {
            Value::Null
        };
        change.values.resize(target.width, absent);
        for binding in &target.columns {
            let value = &mut change.values[binding.index];
            if is_retired && binding.role == Role::Value && apply != Apply::Dimension {
                *value = Value::Unavailable;
            }
            match fit_value(target, binding, value, &mut replaced) {
                None => {}
                Some(_) if is_retired && binding.role == Role::Key => return false,
                // Deleting a row in the source gets the loader past a value that it could not write.
                Some(_) if is_retired && mode == WriteMode::LastValues => {
                    *value = Value::Unavailable
                }
                Some(violation) => {
                    refusal
                        .get_or_insert_with(|| unfit(target, binding, &change.values, violation));
                }
            }
        }
        true
    });
    refusal.map_or(Ok(replaced), Err)
}

/// Returns why the value does not fit, if it does not.
pub fn fit_value(
    target: &Target,
    binding: &Binding,
    value: &mut Value,
    replaced: &mut u64,
) -> Option<&'static str> {
    use ColumnType as T;
    let (kind, capacity) = (binding.field.kind, binding.column.capacity);
    match (&mut *value, kind) {
        (Value::Text(text), _) => {
            if binding.trims {
                text.truncate(text.trim_end_matches(' ').len());
            }
            let refuses_nul = matches!(capacity, Capacity::Characters(_) | Capacity::FromText);
            if target.table.replaces_nul && refuses_nul && text.contains('\0') {
                (*text, *replaced) = (text.replace('\0', "\u{FFFD}"), *replaced + 1);
            }
        }
        // The server would round to the nearest, and so move the last instant of a day into the next.
        (
            Value::Time(ticks)
            | Value::Timestamp(ticks)
            | Value::TimestampOffset {
                utc_ticks: ticks, ..
            },
            T::Time { scale } | T::Timestamp { scale } | T::TimestampOffset { scale },
        ) if binding.cuts_time => *ticks -= ticks.rem_euclid(resolution(scale.into())),
        _ => {}
    }
    capacity.violation(value, kind)
}

fn unfit(target: &Target, binding: &Binding, row: &[Value], violation: &str) -> Error {
    let Binding { field, column, .. } = binding;
    let fix = match target.dialect.declare(field, false) {
        _ if violation == NUL => {
            "Set replace_nul = true in the entry, or change its type to bytea".into()
        }
        natural if natural == column.declared => "Change its type to a wider one".into(),
        natural => format!("Change its type to {natural}"),
    };
    Error::refused(format!(
        "a value of {} {violation} for column {}, which is {}. {fix}",
        place(target, row),
        column.name,
        column.declared,
    ))
}

/// The source table and the row's key, for a message.
pub fn place(target: &Target, row: &[Value]) -> String {
    let key = target.key().into_iter();
    let key = key.map(|binding| row[binding.index].text(binding.field.kind));
    match describe_key(target, key) {
        key if key.is_empty() => target.table.source.to_string(),
        key => format!("{} at key ({key})", target.table.source),
    }
}

pub fn describe_key(target: &Target, values: impl IntoIterator<Item = String>) -> String {
    let parts = target.key().into_iter().zip(values).map(|(binding, text)| {
        let text: String = text.chars().take(KEY_CHARS_SHOWN).collect();
        format!("{} = {text:?}", binding.field.name)
    });
    joined(parts, ", ")
}
