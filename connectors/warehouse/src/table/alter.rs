//! Carries out a plan, or says what it would do.

use std::time::Duration;

use rowtide_core::warehouse::{
    Apply, Change, Destination, LoaderRun, Preview, RowSchema, TargetFingerprint, WrittenColumn,
};
use rowtide_core::{ColumnType, Error, Result};
use tracing::{info, warn};

use super::bind::{bind, shortened};
use super::own_columns::{self, Own};
use super::plan::{Inputs, Plan, Purpose, plan};
use super::widen::wider;
use crate::column::{Description, Filling};
use crate::server::{Dialect, Session, exists, joined};
use crate::target::{Target, not_kept};

/// While `ALTER TABLE` waits for its lock, every other query of the table waits behind it.
const ALTER_LOCK_WAIT: Duration = Duration::from_millis(100);

pub struct Prepared<'a> {
    pub target: Target<'a>,
    pub description: Description,
    pub written: Vec<WrittenColumn>,
}

/// Creates or alters the table so that it can take `changes`.
pub async fn prepare<'a>(
    session: &mut dyn Session,
    (dialect, table): (&'a dyn Dialect, &'a Destination),
    run: &LoaderRun,
    description: Option<Description>,
    (schema, changes): (&RowSchema, &[Change]),
    purpose: Purpose,
) -> Result<Prepared<'a>> {
    let previous = run.progress.fingerprint.as_ref();
    let is_emptied = run.progress.offsets.is_empty() && previous.is_some_and(|p| !p.has_rows);
    let inputs = Inputs {
        may_add_back: run.is_forced || is_emptied,
        previous,
        dialect,
        table,
        schema,
        purpose,
    };
    let mut plan = plan(&inputs, description.as_ref())?;
    plan.warnings.iter().for_each(|warning| warn!("{warning}"));
    let name = dialect.table(&table.target);
    let new_columns = definitions(&inputs, &plan);
    let mut description = match description {
        Some(description) if new_columns.is_empty() && plan.renames.is_empty() => description,
        Some(_) => {
            session.limit_lock_wait(ALTER_LOCK_WAIT).await?;
            rename(session, table, &plan.renames).await?;
            for (column, definition) in &new_columns {
                info!(column, "adding a column");
                let add = format!(
                    "ALTER TABLE {name} ADD {} {definition}",
                    dialect.quote(column)
                );
                session.execute(&add, &[]).await?;
            }
            describe(session, table).await?
        }
        None => {
            info!("creating the table");
            create(session, &inputs, &plan, &new_columns).await?;
            describe(session, table).await?
        }
    };
    let mut made = Vec::from_iter(plan.new_fields.iter().map(|&i| plan.fields[i].1));
    let widenings = widenings(&inputs, &plan, &description, Some(changes));
    if !widenings.is_empty() {
        session.limit_lock_wait(ALTER_LOCK_WAIT).await?;
        for (place, column, declared) in widenings {
            let column = &description.columns[column];
            info!(column = column.name, to = declared, "widening a column");
            let alter = format!("ALTER TABLE {name} {}", dialect.retype(column, &declared));
            let context = format!("cannot widen column {} to {declared}", column.name);
            let altered = session.execute(&alter, &[]).await;
            altered.map_err(|error| error.context(context))?;
            made.push(place);
        }
        description = describe(session, table).await?;
    }
    for place in made {
        let written = &mut plan.written[place];
        let column = description
            .columns
            .iter()
            .find(|c| c.name == written.target);
        written.made_as = column.map(|column| column.declared.clone());
    }
    if inputs.previous.is_none() && table.apply != Apply::Staging {
        find_trimmed_keys(session, &inputs, &mut plan).await?;
    }
    let target = bind(dialect, table, &inputs, &plan, &description)?;
    Ok(Prepared {
        target,
        description,
        written: plan.written,
    })
}

/// Refuses what [`prepare`] would, and changes nothing.
pub async fn preview(
    session: &mut dyn Session,
    (dialect, table): (&dyn Dialect, &Destination),
    previous: Option<&TargetFingerprint>,
    schema: &RowSchema,
) -> Result<Preview> {
    let description = session.describe(&table.target).await?;
    let id = description.as_ref().map(|description| description.id);
    let inputs = Inputs {
        previous: previous.filter(|previous| Some(previous.table_id) == id),
        purpose: Purpose::LastValues,
        may_add_back: false,
        dialect,
        table,
        schema,
    };
    let plan = plan(&inputs, description.as_ref())?;
    let new_columns = definitions(&inputs, &plan).into_iter();
    let new_columns = new_columns.map(|(name, definition)| format!("{name} {definition}"));
    let mut preview = Preview {
        alterations: Vec::new(),
        warnings: plan.warnings.clone(),
    };
    let mut description = match description {
        Some(description) => {
            let added = new_columns.map(|column| format!("will add column {column}"));
            preview.alterations.extend(added);
            let none = format!(
                "SELECT 1 FROM {} AS t WHERE 1 = 0",
                dialect.table(&table.target)
            );
            if table.keep_where.is_some() {
                let kept = exists(session, &format!("{none} AND {}", not_kept(table))).await;
                kept.map_err(|error| Error::permanent(format!("keep_where: {error}")))?;
            }
            description
        }
        None => {
            let columns = joined(new_columns, ", ");
            preview
                .alterations
                .push(format!("will create the table, with {columns}"));
            Description::default()
        }
    };
    for column in &mut description.columns {
        if let Some((old, new)) = plan.renames.iter().find(|(old, _)| *old == column.name) {
            preview
                .alterations
                .push(format!("will rename column {old} to {new}"));
            column.name.clone_from(new);
        }
    }
    let mut to_bind = description.clone();
    for (_, column, declared) in widenings(&inputs, &plan, &description, None) {
        let name = &description.columns[column].name;
        let text = format!("will widen column {name} to {declared}, once a value needs that");
        preview.alterations.push(text);
        to_bind.columns.retain(|column| column.name != *name);
    }
    bind(dialect, table, &inputs, &plan, &to_bind)?;
    check_required(&plan, &description)?;
    preview
        .warnings
        .extend(cut_times(&inputs, &plan, &description));
    Ok(preview)
}

async fn describe(session: &mut dyn Session, table: &Destination) -> Result<Description> {
    let description = session.describe(&table.target).await?;
    description.ok_or_else(|| Error::stale("it was dropped during a batch"))
}

/// The name of each column to create, with its type and constraints.
fn definitions(inputs: &Inputs, plan: &Plan) -> Vec<(String, String)> {
    let Inputs { dialect, table, .. } = *inputs;
    let of_source = plan.new_fields.iter().map(|&i| {
        let (index, place) = plan.fields[i];
        let is_in_key = inputs.schema.key.contains(&index);
        let is_key = is_in_key && table.apply != Apply::Staging;
        let field = shortened(inputs, index, None);
        let field = field.as_ref().unwrap_or(&inputs.schema.fields[index]);
        let is_instant = match field.kind {
            ColumnType::TimestampOffset { .. } => true,
            ColumnType::Timestamp { .. } => table.time_zone.is_some(),
            _ => false,
        };
        let instant = dialect.syntax().instant_type;
        let instant = instant.filter(|_| table.uses_timestamptz && is_instant && !is_in_key);
        let declared = instant.map_or_else(|| dialect.declare(field, is_key), String::from);
        let nullability = if is_key { "NOT NULL" } else { "NULL" };
        (
            plan.written[place].target.clone(),
            format!("{declared} {nullability}"),
        )
    });
    let own = plan.new_own.iter().map(|&place| {
        let (own, field) = &plan.own[place];
        (
            field.name.clone(),
            own_columns::definition(dialect, table, *own, field),
        )
    });
    of_source.chain(own).collect()
}

async fn create(
    session: &mut dyn Session,
    inputs: &Inputs<'_>,
    plan: &Plan,
    columns: &[(String, String)],
) -> Result<()> {
    let Inputs { dialect, table, .. } = *inputs;
    let name = dialect.table(&table.target);
    let target_of = |index: &usize| {
        let (_, place) = plan.fields.iter().find(|(bound, _)| bound == index)?;
        Some(dialect.quote(&plan.written[*place].target))
    };
    let key = joined(inputs.schema.key.iter().filter_map(target_of), ", ");
    let define =
        |(name, definition): &(String, String)| format!("{} {definition}", dialect.quote(name));
    let mut parts = joined(columns.iter().map(define), ", ");
    if matches!(table.apply, Apply::Dimension | Apply::Mirror) {
        parts += &format!(", PRIMARY KEY ({key})");
    }
    session
        .execute(&format!("CREATE TABLE {name} ({parts})"), &[])
        .await?;
    let flag = plan.own.iter().find(|(own, _)| *own == Own::Flag);
    if let (Apply::History, Some((_, flag))) = (table.apply, flag) {
        let columns = format!("{key}, {}", dialect.quote(&flag.name));
        session
            .execute(&dialect.create_index(&name, &columns), &[])
            .await?;
    }
    Ok(())
}

/// Several columns go by way of temporary names, since one may take another's.
async fn rename(
    session: &mut dyn Session,
    table: &Destination,
    renames: &[(String, String)],
) -> Result<()> {
    let mut from = Vec::from_iter(renames.iter().map(|(old, _)| old.clone()));
    for (i, name) in from.iter_mut().enumerate().filter(|_| renames.len() > 1) {
        let temporary = format!("rowtide_renaming_{i}");
        session
            .rename_column(&table.target, name, &temporary)
            .await?;
        *name = temporary;
    }
    for (from, (old, new)) in from.iter().zip(renames) {
        info!(column = old, to = new, "renaming a column");
        session.rename_column(&table.target, from, new).await?;
    }
    Ok(())
}

/// The loader's columns that are too narrow for `changes`, or without any for their fields. Each
/// comes with its places in the plan and in the description, and its new type. Widening may rewrite
/// the table, and a view can forbid it, so it waits for a value that needs it.
fn widenings(
    inputs: &Inputs,
    plan: &Plan,
    description: &Description,
    changes: Option<&[Change]>,
) -> Vec<(usize, usize, String)> {
    let widening = |&(index, place): &(usize, usize)| {
        let written = &plan.written[place];
        let at = description
            .columns
            .iter()
            .position(|c| c.name == written.target)?;
        let column = &description.columns[at];
        (written.made_as.as_ref() == Some(&column.declared)).then_some(())?;
        let field = shortened(inputs, index, Some(column.capacity));
        let field = field.as_ref().unwrap_or(&inputs.schema.fields[index]);
        let wider = wider(column.capacity, field)?;
        let is_unfit = |change: &Change| {
            (column.capacity.violation(&change.values[index], field.kind)).is_some()
        };
        let is_needed = !column.capacity.accepts(field.kind)
            || changes.is_none_or(|changes| changes.iter().any(is_unfit));
        let is_key = inputs.schema.key.contains(&index) && inputs.table.apply != Apply::Staging;
        is_needed.then(|| (place, at, inputs.dialect.declare(&wider, is_key)))
    };
    let fields = plan
        .fields
        .iter()
        .filter(|_| inputs.table.columns.is_empty());
    fields.filter_map(widening).collect()
}

/// Other tools often store a `char(n)` key without its padding. The loader then does the same, or
/// every such key would get a second row.
async fn find_trimmed_keys(
    session: &mut dyn Session,
    inputs: &Inputs<'_>,
    plan: &mut Plan,
) -> Result<()> {
    let Inputs { dialect, table, .. } = *inputs;
    for &(index, place) in &plan.fields {
        let (field, written) = (&inputs.schema.fields[index], &mut plan.written[place]);
        let size = field
            .size()
            .filter(|_| matches!(field.base(), "char" | "nchar"));
        let is_key = inputs.schema.key.contains(&index);
        let Some(size) = size.filter(|_| is_key && written.made_as.is_none()) else {
            continue;
        };
        let key = format!("t.{}", dialect.quote(&written.target));
        let rows = format!(
            "SELECT 1 FROM {} AS t WHERE {}",
            dialect.table(&table.target),
            not_kept(table)
        );
        let length = |value: &str| format!("{}(CONCAT({value}, '.'))", dialect.syntax().length);
        let short = format!("{rows} AND {} <= {size}", length(&key));
        let padded = format!(
            "{rows} AND {} < {}",
            length(&format!("RTRIM({key})")),
            length(&key)
        );
        written.is_trimmed = exists(session, &short).await? && !exists(session, &padded).await?;
    }
    Ok(())
}

fn check_required(plan: &Plan, description: &Description) -> Result<()> {
    let is_written = |name: &String| {
        let mut written = plan
            .fields
            .iter()
            .map(|(_, place)| &plan.written[*place].target);
        written.any(|target| target == name) || plan.own.iter().any(|own| own.1.name == *name)
    };
    let mut columns = description.columns.iter();
    match columns.find(|c| !c.is_nullable && c.filling == Filling::Nothing && !is_written(&c.name))
    {
        Some(column) => Err(Error::permanent(format!(
            "column {} is NOT NULL and has no default, and the loader has no value for it, so new \
             rows would be refused. Give it a default, or a source in `columns`",
            column.name
        ))),
        None => Ok(()),
    }
}

fn cut_times(inputs: &Inputs, plan: &Plan, description: &Description) -> Option<String> {
    let is_cut = |(index, place): &&(usize, usize)| {
        let mut columns = description.columns.iter();
        let column = columns.find(|column| column.name == plan.written[*place].target);
        shortened(inputs, *index, column.map(|column| column.capacity)).is_some()
    };
    let cut = plan.fields.iter().filter(is_cut);
    let cut = Vec::from_iter(cut.map(|(_, place)| &*plan.written[*place].target));
    let noun = match cut[..] {
        [] => return None,
        [_] => "column",
        _ => "columns",
    };
    Some(format!(
        "the seventh digit of a time is cut off in {noun} {}, since the server's time types have \
         six. A column of type text gets every digit",
        cut.join(", ")
    ))
}
