//! CDC's objects: the schema `cdc`, capture instances and their change tables.

use std::sync::Arc;

use super::Editor;
use crate::catalog::security::{Grant, Principal, Securable};
use crate::catalog::{Column, Index, Instance, Table, TableKind};
use crate::error::Result;
use crate::release::Release;
use crate::storage::layout::{self, literal};
use crate::syntax::ast::IndexKind;
use crate::types::{Lsn, Size, Type};
use crate::views;

const TIME_MAPPING: &str = "start_lsn binary(10), tran_begin_time datetime?, \
    tran_end_time datetime?, tran_id varbinary(10)?, tran_begin_lsn binary(10)?";
const LEADING_COLUMNS: &str = "__$start_lsn binary(10), __$end_lsn binary(10)?, \
    __$seqval binary(10), __$operation int, __$update_mask varbinary(128)?";

/// What `sp_cdc_enable_table` was asked for.
pub struct NewInstance<'a> {
    pub name: &'a str,
    pub supports_net: Option<bool>,
    pub allows_switch: bool,
    pub role: Option<&'a str>,
    pub index: Option<&'a str>,
    pub columns: Option<Vec<String>>,
}

fn index(id: i32, name: String, kind: IndexKind, columns: impl IntoIterator<Item = i32>) -> Index {
    let keys = columns.into_iter().map(|column| (column, false)).collect();
    Index {
        id,
        name,
        kind,
        keys,
        included: Vec::new(),
        not_null: None,
        partitioning: None,
    }
}

pub fn enable_capture(editor: &mut Editor) -> Result<()> {
    let collation = editor.context.collation();
    let Ok(schema) = editor.catalog().add_schema("cdc") else {
        bail!(
            22906,
            "The database cannot be enabled for Change Data Capture because a schema named 'cdc' already exists."
        );
    };
    let is_azure = editor.context.server.release().is_azure();
    for view in (views::CDC_TABLES.iter()).filter(|view| is_azure || view.name != "cdc_jobs") {
        let table = cdc_table(
            editor,
            schema,
            view.name,
            TableKind::Generated,
            view.columns(collation),
        );
        editor.catalog().add_table(table)?;
    }
    let mut mapping = cdc_table(
        editor,
        schema,
        "lsn_time_mapping",
        TableKind::Captured,
        views::columns(TIME_MAPPING, collation),
    );
    mapping.indexes.push(index(
        1,
        "lsn_time_mapping_clustered_idx".into(),
        IndexKind::PrimaryKey,
        [1],
    ));
    layout::create_table(editor.store, &mapping)?;
    editor.catalog().security.grants.push(Grant {
        grantee: "public".into(),
        permission: "SELECT".into(),
        on: Securable::Object(mapping.id),
        granted: true,
    });
    editor.catalog().time_mapping = Some(mapping.id);
    editor.catalog().add_table(mapping)
}

pub fn disable_capture(editor: &mut Editor) -> Result<()> {
    let context = editor.context.clone();
    let schema = context.catalog().schema_id("cdc");
    context
        .catalog()
        .instances
        .values()
        .try_for_each(|instance| drop_instance(editor, instance))?;
    for table in context
        .catalog()
        .tables
        .values()
        .filter(|table| Some(table.schema) == schema)
    {
        layout::drop_table(editor.store, table)?;
        editor.catalog().remove_table(table.id);
    }
    editor.catalog().schemas.retain(|&id, _| Some(id) != schema);
    editor.catalog().time_mapping = None;
    editor.snapshot.last_mapped = None;
    Ok(())
}

fn cdc_table(
    editor: &mut Editor,
    schema: i32,
    name: &str,
    kind: TableKind,
    columns: Vec<Column>,
) -> Table {
    let mut table = Table::new(editor.catalog().next_id(), schema, name, kind, editor.now);
    columns
        .into_iter()
        .for_each(|column| table.push_column(column));
    table
}

pub fn add_instance(editor: &mut Editor, source: &Table, new: &NewInstance) -> Result<()> {
    let (context, name) = (editor.context.clone(), new.name);
    let catalog = context.catalog();
    if name.chars().count() > 100 {
        bail!(
            22927,
            "Capture instance name '{name}' exceeds the length limit of 100 characters."
        );
    }
    if catalog.instance(name).is_some() {
        bail!(
            22926,
            "Could not create a capture instance because the capture instance name '{name}' already exists in the current database."
        );
    }
    if catalog.instances_of(source.id).count() == 2 {
        bail!(
            22962,
            "Two capture instances already exist for source table '{}'.",
            source.name
        );
    }
    let captured = chosen_columns(editor, source, new)?;
    let unique = identifying_index(editor, source, new)?;
    let supports_net = new.supports_net.unwrap_or(unique.is_some());
    if supports_net && unique.is_none() {
        bail!(
            22939,
            "The parameter @supports_net_changes is set to 1, but the source table does not have a primary key defined and no alternate unique index has been specified."
        );
    }
    let key = unique
        .iter()
        .flat_map(|index| &index.keys)
        .map(|(id, _)| captured.iter().position(|column| column.id == *id));
    let Some(key) = key.collect::<Option<Vec<_>>>() else {
        bail!(
            22977,
            "Columns of the index that identifies a row of '{}' are missing from the captured column list.",
            source.name
        );
    };
    let change_table = change_table(editor, name, &captured, supports_net.then_some(&key))?;
    // A name that is enabled again must not come back with the date that it had.
    let created = context.database.next_creation_time(editor.now);
    let instance = Instance {
        name: name.into(),
        change_table,
        source: source.id,
        enabled_at: editor.commit_lsn(),
        low_watermark: editor.commit_lsn(),
        supports_net,
        // Without partitions, the server ignores what was asked for.
        allows_switch: new.allows_switch || source.partitioning.is_none(),
        role: new.role.map(Into::into),
        index: unique.map(|index| index.name.clone()),
        captured: captured.iter().map(|column| column.id).collect(),
        key,
        computed: (0..captured.len())
            .filter(|&at| captured[at].computed.is_some())
            .collect(),
        created,
        history: Vec::new(),
    };
    editor.is_captured = true;
    let catalog = editor.catalog();
    for (name, function) in instance.functions() {
        catalog.add_name(catalog.tables[&change_table].schema, &name, function)?;
    }
    if let Some(role) = new
        .role
        .filter(|role| catalog.security.principal(role).is_none())
    {
        catalog.security.principals.push(Principal {
            name: role.into(),
            login: None,
            roles: Vec::new(),
        });
    }
    catalog.instances.insert(change_table, Arc::new(instance));
    Ok(())
}

/// In the table's order, whatever the list's.
fn chosen_columns<'t>(
    editor: &Editor,
    source: &'t Table,
    new: &NewInstance,
) -> Result<Vec<&'t Column>> {
    let Some(names) = &new.columns else {
        return Ok(source.columns.iter().collect());
    };
    let positions = names
        .iter()
        .map(|name| source.position(name, editor.context.collation()))
        .collect::<Result<Vec<_>>>();
    let positions = positions.map_err(|error| {
        error!(
            22976,
            "The captured column list is not valid. {}", error.message
        )
    })?;
    Ok((0..source.columns.len())
        .filter(|at| positions.contains(at))
        .map(|at| &source.columns[at])
        .collect())
}

fn identifying_index<'t>(
    editor: &Editor,
    source: &'t Table,
    new: &NewInstance,
) -> Result<Option<&'t Index>> {
    let Some(name) = new.index else {
        return Ok(source.primary_key());
    };
    let Some(index) = source
        .indexes
        .iter()
        .find(|index| editor.context.collation().same_name(&index.name, name))
    else {
        bail!(
            22928,
            "Index name '{name}' is not an index for table '{}'.",
            source.name
        );
    };
    if !index.is_unique()
        || source
            .key_positions(index)
            .into_iter()
            .any(|at| source.columns[at].nullable)
    {
        bail!(
            22929,
            "Index '{name}' must be either a primary key or a unique index without nullable columns."
        );
    }
    Ok(Some(index))
}

/// `net_key` asks for the second index, which the net function needs.
fn change_table(
    editor: &mut Editor,
    instance: &str,
    captured: &[&Column],
    net_key: Option<&Vec<usize>>,
) -> Result<i32> {
    let mut columns = views::columns(LEADING_COLUMNS, editor.context.collation());
    for column in captured {
        let ty = if column.ty == Type::RowVersion {
            Type::Binary(Size::Fixed(8))
        } else {
            column.ty
        };
        columns.push(Column {
            is_masked: column.is_masked,
            ..Column::new(&column.name, ty, true)
        });
    }
    // An older release stores the rows in the same order, but no query can ask for that order.
    let command = match editor.context.server.release() {
        Release::Sql2016Sp1 => "__$internal",
        _ => "__$command_id",
    };
    columns.push(Column::new(command, Type::Int, true));
    let schema = editor
        .context
        .catalog()
        .schema_id("cdc")
        .expect("CDC is enabled");
    let mut table = cdc_table(
        editor,
        schema,
        &format!("{instance}_CT"),
        TableKind::Captured,
        columns,
    );
    let order = [1, table.last_column_id, 3, 4];
    table.indexes.push(index(
        1,
        format!("{instance}_CT_clustered_idx"),
        IndexKind::Unique,
        order,
    ));
    if let Some(key) = net_key {
        let key = key
            .iter()
            .map(|at| table.columns[Instance::FIRST_CAPTURED + at].id);
        let by_key = index(
            2,
            format!("{instance}_CT_idx"),
            IndexKind::Plain,
            key.chain(order),
        );
        table.indexes.push(by_key);
    }
    layout::create_table(editor.store, &table)?;
    let id = table.id;
    editor.catalog().add_table(table).map(|()| id)
}

pub fn drop_instance(editor: &mut Editor, instance: &Instance) -> Result<()> {
    let table = editor.snapshot.catalog.tables[&instance.change_table].clone();
    layout::drop_table(editor.store, &table)?;
    let catalog = editor.catalog();
    instance
        .functions()
        .for_each(|(name, _)| catalog.remove_name(table.schema, &name));
    catalog.remove_table(table.id);
    catalog.instances.remove(&table.id);
    Ok(())
}

/// The first half of a cleanup.
pub fn raise_watermark(editor: &mut Editor, change_table: i32, watermark: Lsn) {
    let instance = editor.catalog().instance_mut(change_table);
    instance.low_watermark = instance.low_watermark.max(watermark);
}

/// The second half: deletes what lies below the watermark, and the mapping that nobody needs.
pub fn purge(editor: &mut Editor, change_table: i32) -> Result<()> {
    let catalog = editor.context.catalog();
    let oldest = catalog
        .instances
        .values()
        .map(|instance| instance.low_watermark)
        .min();
    let own = catalog
        .instances
        .get(&change_table)
        .map(|instance| (change_table, instance.low_watermark));
    for (table, below) in own.into_iter().chain(catalog.time_mapping.zip(oldest)) {
        let below = literal(below.min(editor.context.captured()));
        editor.store.run(&format!(
            "DELETE FROM {} WHERE c1 < {below}",
            catalog.tables[&table].stored()
        ))?;
    }
    Ok(())
}
