//! The procedures that turn CDC on and off, and clean up after it.

use std::sync::Arc;

use super::procedure::{Arguments, Procedure, as_owner, instance};
use crate::catalog::{Table, TableKind};
use crate::context::Context;
use crate::error::Result;
use crate::schema;
use crate::schema::NewInstance;
use crate::session::state::Session;
use crate::syntax::{self, ast::Name};
use crate::types::{Lsn, Payload};

pub static PROCEDURES: [Procedure; 5] = [
    Procedure {
        name: "sp_cdc_enable_db",
        parameters: "",
        run: |session, _| switch_database(session, true),
    },
    Procedure {
        name: "sp_cdc_disable_db",
        parameters: "",
        run: |session, _| switch_database(session, false),
    },
    Procedure {
        name: "sp_cdc_enable_table",
        parameters: "source_schema sysname, source_name sysname, capture_instance sysname?, \
            supports_net_changes bit?, role_name sysname, index_name sysname?, \
            captured_column_list nvarchar(max)?, filegroup_name sysname?, \
            allow_partition_switch bit?",
        run: enable_table,
    },
    Procedure {
        name: "sp_cdc_disable_table",
        parameters: "source_schema sysname, source_name sysname, capture_instance sysname",
        run: disable_table,
    },
    Procedure {
        name: "sp_cdc_cleanup_change_table",
        parameters: "capture_instance sysname, low_water_mark binary(10), threshold bigint?",
        run: clean_change_table,
    },
];

fn switch_database(session: &mut Session, is_on: bool) -> Result<()> {
    let context = session.context()?;
    if !context.rights.is_sysadmin {
        bail!(
            22902,
            "Caller is not authorized to initiate the requested action. Sysadmin privileges are required."
        );
    }
    if context.database.is_named(crate::server::MASTER) {
        bail!(
            22989,
            "Could not enable Change Data Capture for database 'master'. It is not supported on system databases."
        );
    }
    session.edit(
        |editor| match (editor.context.catalog().time_mapping.is_some(), is_on) {
            (false, true) => schema::enable_capture(editor),
            (true, false) => schema::disable_capture(editor),
            _ => Ok(()),
        },
    )?;
    if !is_on {
        *session.database.job.lock() = Default::default();
    }
    Ok(())
}

pub fn source_table(context: &Context, arguments: &Arguments) -> Result<Arc<Table>> {
    let name = Name(vec![
        arguments.required_text("source_schema")?.into(),
        arguments.required_text("source_name")?.into(),
    ]);
    let table = context
        .catalog()
        .find_table(&name)
        .filter(|table| table.kind == TableKind::User)
        .inspect(|table| context.claim(table));
    table.cloned().ok_or_else(|| {
        error!(
            22931,
            "Source table '{name}' does not exist in the current database."
        )
    })
}

fn enable_table(session: &mut Session, arguments: &Arguments) -> Result<()> {
    as_owner(session)?;
    if arguments.text("filegroup_name").is_some() {
        unsupported!("filegroups");
    }
    session.edit(|editor| {
        let source = source_table(&editor.context, arguments)?;
        let default_name = format!("{}_{}", editor.context.schema_name(&source), source.name);
        let new = NewInstance {
            name: arguments.text("capture_instance").unwrap_or(&default_name),
            supports_net: arguments.number("supports_net_changes").map(|bit| bit == 1),
            allows_switch: arguments.number("allow_partition_switch") != Some(0),
            role: arguments.text("role_name"),
            index: arguments.text("index_name"),
            columns: arguments
                .text("captured_column_list")
                .map(syntax::identifiers)
                .transpose()?,
        };
        schema::add_instance(editor, &source, &new)
    })?;
    let mut job = session.database.job.lock();
    job.running |= !job.exists;
    job.exists = true;
    Ok(())
}

fn disable_table(session: &mut Session, arguments: &Arguments) -> Result<()> {
    as_owner(session)?;
    let name = arguments.required_text("capture_instance")?;
    session.edit(|editor| {
        let context = editor.context.clone();
        let source = source_table(&context, arguments)?;
        let is_meant = |instance: &str| name.eq_ignore_ascii_case("all") || context.collation().same_name(instance, name);
        let instances: Vec<_> = context.catalog().instances_of(source.id).filter(|instance| is_meant(&instance.name)).collect();
        if instances.is_empty() {
            bail!(22960, "Change data capture instance '{name}' has not been enabled for the source table '{}'.", source.name);
        }
        instances.into_iter().try_for_each(|instance| schema::drop_instance(editor, instance))
    })
}

fn clean_change_table(session: &mut Session, arguments: &Arguments) -> Result<()> {
    let context = as_owner(session)?;
    let instance = instance(&context, arguments.required_text("capture_instance")?)?;
    let Some(watermark) = arguments
        .0
        .get("low_water_mark")
        .map(|lsn| Lsn::from_bytes(lsn.bytes()))
    else {
        return clean(session, instance.change_table, instance.low_watermark);
    };
    let is_mapped = format!("SELECT 1 {} AND mapped.c1 = ?", context.mapped_commits()?);
    if session
        .store
        .scalar(&is_mapped, &row![watermark])?
        .is_null()
    {
        bail!(
            22964,
            "LSN {}, specified as the new low endpoint for change table cleanup, must represent the start_lsn value of a current entry in the cdc.lsn_time_mapping table.",
            watermark.to_text()
        );
    }
    clean(session, instance.change_table, watermark)
}

/// The watermark commits before any row goes, so a reader that checks afterwards always notices.
pub fn clean(session: &mut Session, change_table: i32, watermark: Lsn) -> Result<()> {
    session.edit(|editor| {
        schema::raise_watermark(editor, change_table, watermark);
        Ok(())
    })?;
    session.edit(|editor| schema::purge(editor, change_table))
}
