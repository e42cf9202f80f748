//! The temporary table that holds a batch, and the casts from its columns to the target's types.
//!
//! Invariant: values are sent in the few types that the driver writes exactly, and otherwise as ISO
//! text, which the server reads alike under every language setting.

use rowtide_core::{ColumnType, Value};
use rowtide_sqlserver::writer::BulkType;

use super::dialect::{BINARY_COLLATION, SqlServerDialect};
use crate::capacity::Capacity;
use crate::column::Binding;
use crate::server::Dialect;

/// The driver declares a longer `nvarchar` as `max`, and then does not send it as one.
const BULK_UNITS_MAX: u32 = 2000;
/// Enough for any decimal, time or GUID.
const SCALAR_UNITS: u32 = 50;

/// The temporary table's columns: the row's number, one for each value, and a second for a spatial
/// value's SRID.
pub fn bulk_columns(columns: &[&Binding]) -> Vec<(String, BulkType)> {
    let mut bulk_columns = vec![("n".into(), BulkType::Long)];
    for binding in columns {
        let i = binding.index;
        bulk_columns.push((format!("c{i}"), bulk_type(binding)));
        if binding.field.kind == ColumnType::Spatial {
            bulk_columns.push((format!("srid{i}"), BulkType::Long));
        }
    }
    bulk_columns
}

fn bulk_type(binding: &Binding) -> BulkType {
    match (binding.column.capacity, binding.field.kind) {
        (Capacity::Utf16Units(units), _) => {
            BulkType::Text(units.filter(|units| *units <= BULK_UNITS_MAX))
        }
        (Capacity::Bytes(bytes), _) => BulkType::Bytes(bytes),
        (_, ColumnType::Text) => BulkType::Text(None),
        (_, ColumnType::Spatial) => BulkType::Bytes(None),
        (_, ColumnType::Bool) => BulkType::Bool,
        (_, ColumnType::Int | ColumnType::Long) => BulkType::Long,
        (_, ColumnType::Float | ColumnType::Double) => BulkType::Double,
        _ => BulkType::Text(Some(SCALAR_UNITS)),
    }
}

/// A row as [`bulk_columns`] describes it.
pub fn row(columns: &[&Binding], number: i64, row: &[Value]) -> Vec<Value> {
    let mut cells = Vec::with_capacity(columns.len() + 1);
    cells.push(Value::Long(number));
    for binding in columns {
        match (&row[binding.index], bulk_type(binding)) {
            (Value::Spatial { wkb, srid }, _) => {
                cells.extend([Value::Bytes(wkb.to_vec()), Value::Long((*srid).into())]);
            }
            (Value::Null | Value::Unavailable, _) => {
                let count = 1 + usize::from(binding.field.kind == ColumnType::Spatial);
                cells.extend(std::iter::repeat_n(Value::Null, count));
            }
            (value, BulkType::Text(_)) => cells.push(Value::Text(value.text(binding.field.kind))),
            (Value::Int(value), _) => cells.push(Value::Long((*value).into())),
            (Value::Float(value), _) => cells.push(Value::Double((*value).into())),
            (value, _) => cells.push(value.clone()),
        }
    }
    cells
}

pub fn select(table: &str, columns: &[&Binding]) -> String {
    let list = columns
        .iter()
        .map(|binding| format!(", {} AS c{}", convert(binding), binding.index));
    format!("SELECT n{} FROM {table}", String::from_iter(list))
}

fn convert(binding: &Binding) -> String {
    let Binding {
        index: i,
        field,
        column,
        ..
    } = binding;
    let declared = &column.declared;
    match (column.capacity, &column.collation, field.kind) {
        (Capacity::Spatial, ..) => format!(
            "CASE WHEN c{i} IS NOT NULL \
             THEN {declared}::STGeomFromWKB(c{i}, CAST(srid{i} AS int)) END"
        ),
        // The collation chooses a varchar's code page, and lets a key seek.
        (_, Some(collation), _) => format!("CAST(c{i} COLLATE {collation} AS {declared})"),
        _ if let Some(zone) = &binding.zone => {
            format!("CAST(CAST(c{i} AS datetime2(7)) AT TIME ZONE {zone} AS {declared})")
        }
        // Text with more decimals than the column's type reads would be refused.
        (_, _, ColumnType::Timestamp { .. }) => {
            format!("CAST(CAST(c{i} AS datetime2(7)) AS {declared})")
        }
        (_, _, ColumnType::Decimal { .. }) => {
            let own = SqlServerDialect.declare(field, false);
            format!("CAST(CAST(c{i} AS {own}) AS {declared})")
        }
        _ => format!("CAST(c{i} AS {declared})"),
    }
}

/// For a column that is not Unicode, a query for the values that its code page would change.
pub fn unrepresentable(table: &str, binding: &Binding) -> Option<String> {
    let i = binding.index;
    let narrow = ["char(", "varchar("]
        .iter()
        .any(|base| binding.column.declared.starts_with(base));
    narrow.then(|| {
        // An expression may have only one COLLATE, so the conversion has a query of its own.
        format!(
            "SELECT TOP (1) 1 FROM (SELECT c{i} AS sent, {} AS kept FROM {table}) AS s \
             WHERE CAST(kept AS nvarchar(max)) COLLATE {BINARY_COLLATION} \
             <> sent COLLATE {BINARY_COLLATION}",
            convert(binding)
        )
    })
}
