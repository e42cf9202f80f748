//! The procedures that describe capture instances to logins that cannot read the schema `cdc`.

use std::sync::Arc;

use super::capture::source_table;
use super::procedure::{Arguments, Procedure, with_capture};
use crate::catalog::{Column, Instance};
use crate::context::Context;
use crate::error::Result;
use crate::session::results;
use crate::session::state::Session;
use crate::storage::layout::joined;
use crate::types::{Size, Type, Value};

const NULL: Value = Value::Null;
const SOURCE: &str = "source_schema sysname, source_table sysname, capture_instance sysname";

pub static PROCEDURES: [Procedure; 3] = [
    Procedure {
        name: "sp_cdc_help_change_data_capture",
        parameters: "source_schema sysname?, source_name sysname?",
        run: instances,
    },
    Procedure {
        name: "sp_cdc_get_captured_columns",
        parameters: "capture_instance sysname",
        run: captured_columns,
    },
    Procedure {
        name: "sp_cdc_get_ddl_history",
        parameters: "capture_instance sysname",
        run: ddl_history,
    },
];

/// The columns of [`SOURCE`], and then `rest`.
fn described(context: &Context, instance: &Instance, rest: Vec<Value>) -> Vec<Value> {
    let source = &context.catalog().tables[&instance.source];
    [
        row![context.schema_name(source), &source.name, &instance.name],
        rest,
    ]
    .concat()
}

fn readable_instance<'a>(context: &'a Context, arguments: &Arguments) -> Result<&'a Arc<Instance>> {
    let instance = context
        .catalog()
        .instance(arguments.required_text("capture_instance")?);
    let readable =
        instance.filter(|instance| instance.is_readable_with(&context.rights, context.catalog()));
    readable.ok_or_else(|| error!(22981, "Object does not exist or access is denied."))
}

fn bracketed<'a>(columns: impl Iterator<Item = &'a Column>) -> Option<String> {
    Some(joined(columns.map(|column| {
        format!("[{}]", column.name.replace(']', "]]"))
    })))
    .filter(|list| !list.is_empty())
}

fn instances(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "object_id int?, source_object_id int?, start_lsn binary(10)?, \
        end_lsn binary(10)?, supports_net_changes bit?, has_drop_pending bit?, role_name sysname?, \
        index_name sysname?, filegroup_name sysname?, create_date datetime?, \
        index_column_list nvarchar(max)?, captured_column_list nvarchar(max)?";
    let context = with_capture(session)?;
    let catalog = context.catalog();
    let source = (!arguments.0.is_empty())
        .then(|| source_table(&context, arguments))
        .transpose()?;
    if let Some(source) = source
        .as_ref()
        .filter(|source| catalog.instances_of(source.id).next().is_none())
    {
        bail!(
            22985,
            "Change data capture has not been enabled for source table '{}'.",
            source.name
        );
    }
    let wanted = catalog.instances.values().filter(|instance| {
        source
            .as_ref()
            .is_none_or(|source| source.id == instance.source)
    });
    let rows = wanted
        .filter(|instance| instance.is_readable_with(&context.rights, catalog))
        .map(|instance| {
            let (columns, start) = (
                catalog.captured_columns(instance),
                instance.visible_start(context.snapshot.captured),
            );
            let (key, all) = (
                bracketed(instance.key.iter().map(|&at| &columns[at])),
                bracketed(columns.iter()),
            );
            let ids = row![
                instance.change_table,
                instance.source,
                start,
                NULL,
                instance.supports_net,
                NULL
            ];
            let rest = row![
                instance.role.as_ref(),
                instance.index.as_ref(),
                NULL,
                instance.created,
                key,
                all
            ];
            described(&context, instance, [ids, rest].concat())
        });
    results::send_rows(
        session,
        "sp_cdc_help_change_data_capture",
        &format!("{SOURCE}, {COLUMNS}"),
        rows.collect(),
    )
}

/// Length, precision, radix, scale and fractional digits, as INFORMATION_SCHEMA has them.
fn dimensions(ty: Type) -> Vec<Value> {
    let facts = ty.facts();
    let length = ty.size().map(|size| match size {
        Size::Fixed(length) | Size::Var(length) => i32::from(length),
        Size::Max => -1,
        Size::Legacy if facts.name == "ntext" => i32::MAX / 2,
        Size::Legacy => i32::MAX,
    });
    let is_number = ty.is_number() && ty != Type::Bit;
    let (precision, radix) = is_number
        .then_some((facts.precision, if ty.is_float() { 2 } else { 10 }))
        .unzip();
    row![
        length,
        precision,
        radix,
        (is_number && !ty.is_float()).then_some(facts.scale),
        ty.is_temporal().then_some(facts.scale)
    ]
}

fn captured_columns(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "column_name sysname, column_id int?, column_ordinal int?, \
        data_type sysname, character_maximum_length int?, numeric_precision tinyint?, \
        numeric_precision_radix smallint?, numeric_scale int?, datetime_precision smallint?";
    let context = with_capture(session)?;
    let instance = readable_instance(&context, arguments)?;
    let rows = context
        .catalog()
        .captured_columns(instance)
        .iter()
        .enumerate()
        .map(|(at, column)| {
            let name = row![
                &column.name,
                instance.captured[at],
                at + 1,
                column.ty.name()
            ];
            described(&context, instance, [name, dimensions(column.ty)].concat())
        });
    results::send_rows(
        session,
        "sp_cdc_get_captured_columns",
        &format!("{SOURCE}, {COLUMNS}"),
        rows.collect(),
    )
}

fn ddl_history(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "required_column_update bit?, ddl_command nvarchar(max)?, ddl_lsn binary(10)?, ddl_time datetime?";
    let context = with_capture(session)?;
    let instance = readable_instance(&context, arguments)?;
    let events = instance.history_until(context.captured());
    let rows = events.map(|event| {
        described(
            &context,
            instance,
            row![
                event.changed_column_type,
                &event.command,
                event.lsn,
                event.time
            ],
        )
    });
    results::send_rows(
        session,
        "sp_cdc_get_ddl_history",
        &format!("{SOURCE}, {COLUMNS}"),
        rows.collect(),
    )
}
