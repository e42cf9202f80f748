//! Binds fields to the columns that a plan gives them, and refuses types that would lose data.
//!
//! A column's size is checked against the values that arrive, not against the source's type, so a
//! source may widen a type long before a user's column has to follow.

use rowtide_core::warehouse::{Apply, Destination, Field, RowSchema, TargetFingerprint};
use rowtide_core::{ColumnType, Error, Result, Value};

use super::own_columns::{Own, flag_values};
use super::plan::{Inputs, Plan, Purpose, plan};
use crate::capacity::Capacity;
use crate::column::{Binding, Column, Description, Filling, Role, field};
use crate::server::Dialect;
use crate::target::{Flag, Target};

/// For a table that is only read.
pub fn bind_existing<'a>(
    dialect: &'a dyn Dialect,
    table: &'a Destination,
    schema: &RowSchema,
    previous: Option<&TargetFingerprint>,
    description: &Description,
) -> Result<Target<'a>> {
    let inputs = Inputs {
        purpose: Purpose::Comparison,
        may_add_back: false,
        dialect,
        table,
        schema,
        previous,
    };
    let plan = plan(&inputs, Some(description))?;
    bind(dialect, table, &inputs, &plan, description)
}

/// A column that the plan has yet to create is left out.
pub fn bind<'a>(
    dialect: &'a dyn Dialect,
    table: &'a Destination,
    inputs: &Inputs,
    plan: &Plan,
    description: &Description,
) -> Result<Target<'a>> {
    let column = |name: &str| description.columns.iter().find(|c| c.name == name).cloned();
    let mut target = Target::new(dialect, table, description, inputs.schema);
    for &(index, place) in &plan.fields {
        let written = &plan.written[place];
        if let Some(column) = column(&written.target) {
            let mut binding = bind_field(inputs, index, column)?;
            let known = written.id.and_then(|id| table.source_columns.by_id(id));
            let collation = known.and_then(|known| known.collation.as_deref());
            binding.ignores_case = binding.field.kind == ColumnType::Uuid
                || collation.is_some_and(|collation| collation.contains("_CI"));
            binding.trims = written.is_trimmed;
            target.columns.push(binding);
        }
    }
    // An event from before a column was added has NULL there, as a consumer would read it.
    for (place, written) in plan.written.iter().enumerate() {
        let known = written.id.and_then(|id| table.source_columns.by_id(id));
        if inputs.purpose != Purpose::Events
            && written.made_as.is_some()
            && known.is_some_and(|known| known.is_published())
            && table.columns.is_empty()
            && plan.fields.iter().all(|(_, bound)| *bound != place)
            && let Some(column) = column(&written.target)
        {
            let field = field(&written.source, column.capacity.kind_of_null(), "");
            target
                .columns
                .push(Binding::new(target.width, field, column, Role::Value));
            target.width += 1;
        }
    }
    for (own, field) in &plan.own {
        if let Some(column) = column(&field.name) {
            bind_own(&mut target, *own, field, column)?;
        }
    }
    Ok(target)
}

/// The field with only the digits of a time that its column keeps, if that is fewer than it has.
/// A key is never cut, since two keys could become one, and neither is a time that goes to text.
/// `capacity` is `None` if the loader has yet to create the column.
pub fn shortened(inputs: &Inputs, index: usize, capacity: Option<Capacity>) -> Option<Field> {
    use ColumnType::{Time, Timestamp, TimestampOffset};
    let (field, scale) = (
        &inputs.schema.fields[index],
        inputs.dialect.syntax().time_digits_max,
    );
    let is_instant = capacity.is_some() || inputs.table.uses_timestamptz;
    let kind = match field.kind {
        Time { scale: own } if own > scale => Time { scale },
        Timestamp { scale: own } if own > scale => Timestamp { scale },
        TimestampOffset { scale: own } if own > scale && is_instant => TimestampOffset { scale },
        _ => return None,
    };
    let is_text = matches!(capacity, Some(Capacity::Characters(_)));
    (!inputs.schema.key.contains(&index) && !is_text).then(|| Field {
        kind,
        ..field.clone()
    })
}

fn bind_field(inputs: &Inputs, index: usize, column: Column) -> Result<Binding> {
    let Inputs { dialect, table, .. } = *inputs;
    let role = match inputs.schema.key.contains(&index) {
        true => Role::Key,
        false => Role::Value,
    };
    let short = shortened(inputs, index, Some(column.capacity));
    let cuts_time = short.is_some();
    let field = short.unwrap_or_else(|| inputs.schema.fields[index].clone());
    let needs_zone = matches!(
        (column.capacity, field.kind, role),
        (
            Capacity::TimestampOffset(_),
            ColumnType::Timestamp { .. },
            Role::Value
        )
    );
    let zone = table.time_zone.as_ref().filter(|_| needs_zone);
    if zone.is_none() && !column.capacity.accepts(field.kind) {
        let wanted = dialect.declare(&field, false);
        let fix = match needs_zone {
            true => format!("Set the entry's time_zone, or change its type to {wanted}"),
            false => format!("Change its type to {wanted}"),
        };
        return Err(wrong_type(&column, &field.declared, &fix));
    }
    let is_only_inserted =
        role == Role::Key || matches!(table.apply, Apply::Staging | Apply::History);
    if column.filling == Filling::Computed
        || column.filling == Filling::Identity && !is_only_inserted
    {
        return Err(Error::permanent(format!(
            "the server generates column {}, so the loader cannot write it. Make it a plain \
             column, or list the others in `columns`",
            column.name
        )));
    }
    Ok(Binding {
        zone: zone.map(|zone| dialect.literal(zone)),
        cuts_time,
        ..Binding::new(index, field, column, role)
    })
}

fn bind_own(target: &mut Target, own: Own, field: &Field, column: Column) -> Result<()> {
    let (dialect, capacity) = (target.dialect, column.capacity);
    if own == Own::Flag {
        target.flag = Some(bind_flag(dialect, target.table, column)?);
        return Ok(());
    }
    let is_time = matches!(own, Own::UpdatedAt | Own::ValidFrom | Own::ValidTo);
    let is_instant = is_time && matches!(capacity, Capacity::TimestampOffset(_));
    let is_text = matches!(capacity, Capacity::Characters(_) | Capacity::Utf16Units(_));
    let is_history_in_text = is_time && is_text && own != Own::UpdatedAt;
    if !is_instant && !capacity.accepts(field.kind) || is_history_in_text {
        let wanted = match is_time {
            true => dialect.syntax().now_type.to_owned(),
            false => dialect.declare(field, false),
        };
        return Err(wrong_type(
            &column,
            &field.declared,
            &format!("Change its type to {wanted}"),
        ));
    }
    if own == Own::ValidTo && !column.is_nullable {
        return Err(Error::permanent(format!(
            "column {} is NULL in a current version, so it must allow NULL",
            column.name
        )));
    }
    match own {
        Own::UpdatedAt => target.updated_at = Some(column),
        _ => {
            let index = target.width + target.added.len();
            target
                .added
                .push(Binding::new(index, field.clone(), column, Role::Added));
        }
    }
    Ok(())
}

fn bind_flag(dialect: &dyn Dialect, table: &Destination, column: Column) -> Result<Flag> {
    let values = flag_values(table);
    let holds = |text: &str| match column.capacity {
        Capacity::Bool => ["0", "1", "false", "true"].contains(&text),
        Capacity::Integer { min, max } => text.parse().is_ok_and(|n| (min..=max).contains(&n)),
        Capacity::Decimal { .. } | Capacity::AnyDecimal => text.parse::<i8>().is_ok(),
        capacity @ (Capacity::Characters(_) | Capacity::Utf16Units(_) | Capacity::FromText) => {
            let violation = capacity.violation(&Value::Text(text.into()), ColumnType::Text);
            table.active_values.is_some() && violation.is_none()
        }
        _ => false,
    };
    if !values.into_iter().all(holds) {
        return Err(Error::permanent(format!(
            "column {} is {}. Set active_values to the two values that it has, for a live row and \
             a deleted one",
            column.name, column.declared
        )));
    }
    let [live, retired] =
        values.map(|text| format!("CAST({} AS {})", dialect.literal(text), column.declared));
    Ok(Flag {
        column,
        live,
        retired,
    })
}

fn wrong_type(column: &Column, source_type: &str, fix: &str) -> Error {
    Error::permanent(format!(
        "column {} is {}, which cannot hold values of type {source_type}. {fix}",
        column.name, column.declared
    ))
}
