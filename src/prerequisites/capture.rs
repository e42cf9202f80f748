//! Decides whether a table needs a first or a second capture instance.
//!
//! Invariant: a new instance keeps the gating role of the previous one. It captures no column that
//! the config leaves out, and none that the previous instance left out unless the config names it.
//! No instance is ever dropped, since a reader may still need it.

use std::collections::{BTreeSet, HashMap, HashSet};

use rowtide_core::{Database, Description, Mode, Result, TableName, find_by_name};
use rowtide_sqlserver::SqlServer;
use rowtide_sqlserver::inspect::{
    self, CaptureInstance, Fix, NewInstance, Setup, TableSetup, UncapturedColumns,
};

use super::prerequisite::Prerequisite;
use crate::config::TableConfig;
use crate::pipeline::splitter::{ColumnRules, Projection};

const INSTANCES_MAX: usize = 2;
/// The server allows 100 UTF-16 units, and a suffix may follow.
const NAME_UNITS_MAX: usize = 94;

pub struct Captures<'a> {
    server: &'a SqlServer,
    /// The instances by their tables' object ids, or `None` if the login may not read them.
    instances: Option<HashMap<i32, Vec<CaptureInstance>>>,
    /// The names are in lower case, since the database's collation may ignore case.
    names_taken: BTreeSet<String>,
}

impl<'a> Captures<'a> {
    pub async fn read(server: &'a SqlServer, database: &Database, setup: &Setup) -> Result<Self> {
        let instances = match (database.cdc_enabled, setup.can_read_cdc) {
            (false, _) => Some(Vec::new()),
            (true, false) => None,
            (true, true) => inspect::instances(server).await?,
        };
        let names = instances.iter().flatten().map(|i| i.name.to_lowercase());
        Ok(Self {
            server,
            names_taken: names.collect(),
            instances: instances.map(by_table),
        })
    }

    fn instances_of(&self, table: &TableSetup) -> Vec<CaptureInstance> {
        let all = self.instances.as_ref();
        let own = all.and_then(|all| all.get(&table.object_id));
        own.cloned().unwrap_or_default()
    }

    pub fn roles(&self, table: &TableSetup) -> Vec<String> {
        let instances = self.instances_of(table).into_iter();
        let mut roles: Vec<_> = instances.filter_map(|i| i.role).collect();
        roles.dedup();
        roles
    }

    pub async fn check(
        &mut self,
        name: &TableName,
        table: Option<&TableSetup>,
        entry: &TableConfig,
    ) -> Result<Option<Prerequisite>> {
        let Some(table) = table else {
            if leaves_columns_out(entry) {
                let reason = "its columns cannot be chosen until the login can see it. Run \
                              `rowtide enable` again after the grants, or with --admin-user";
                return Ok(Some(Prerequisite::new(Some(name), reason)));
            }
            let instance = NewInstance {
                only_if_off: true,
                ..self.new_instance(name, entry, None)
            };
            let prerequisite = Prerequisite::new(Some(name), "CDC may be off for this table");
            return Ok(Some(prerequisite.with_fix(Fix::AddInstance(instance))));
        };
        if table.has_cdc && self.instances.is_none() {
            return Ok(None);
        }
        let instances = self.instances_of(table);
        let description = inspect::describe_table(self.server, name, table).await?;
        let columns = wanted_columns(&description, entry);
        let UncapturedColumns { added, withheld } =
            self.uncaptured(&instances, entry, &columns).await?;
        let Some(mut prerequisite) = missing_instance(name, &instances, entry, &added)? else {
            let reason = format!(
                "its capture instance leaves out {}, perhaps on purpose. To publish them, list \
                 them in include_columns and run `rowtide enable`; or else in exclude_columns",
                withheld.join(", ")
            );
            return Ok((!withheld.is_empty()).then(|| Prerequisite::note(name, reason)));
        };

        let previous = instances.last();
        let has_key = table.has_primary_key || previous.is_some_and(|i| i.index.is_some());
        let advice = match columns {
            Err(error) => error.message,
            Ok(_) if entry.mode.is_net() && !has_key => {
                "Net changes need a primary key. Add one, or set mode = \"all\"".into()
            }
            Ok(_) if instances.len() >= INSTANCES_MAX => format!(
                "A table has at most two instances. Once nothing reads {}, drop it with \
                 sys.sp_cdc_disable_table, and run `rowtide enable` again",
                instances[0].name
            ),
            Ok(mut columns) => {
                let mut instance = self.new_instance(name, entry, previous);
                if leaves_columns_out(entry) || !withheld.is_empty() {
                    let withheld: HashSet<_> = withheld.iter().collect();
                    columns.retain(|column| !withheld.contains(column));
                    instance.columns = columns;
                }
                return Ok(Some(prerequisite.with_fix(Fix::AddInstance(instance))));
            }
        };
        prerequisite.reason = format!("{}. {advice}", prerequisite.reason);
        Ok(Some(prerequisite))
    }

    /// Returns the wanted columns that the instance in use lacks. Those that `include_columns`
    /// names count as added, not as withheld.
    async fn uncaptured(
        &self,
        instances: &[CaptureInstance],
        entry: &TableConfig,
        wanted: &Result<Vec<String>>,
    ) -> Result<UncapturedColumns> {
        let used = instance_in_use(instances, entry)?.or(instances.last());
        let Some(used) = used else {
            return Ok(UncapturedColumns::default());
        };
        let mut columns = inspect::uncaptured_columns(self.server, used).await?;
        if !entry.include_columns.is_empty() {
            columns.added.append(&mut columns.withheld);
        }
        if let Ok(wanted) = wanted {
            let wanted: HashSet<_> = wanted.iter().collect();
            for list in [&mut columns.added, &mut columns.withheld] {
                list.retain(|column| wanted.contains(column));
            }
        }
        Ok(columns)
    }

    fn new_instance(
        &mut self,
        table: &TableName,
        entry: &TableConfig,
        previous: Option<&CaptureInstance>,
    ) -> NewInstance {
        let name = entry.capture_instance.clone();
        let name = name.unwrap_or_else(|| free_name(table, &self.names_taken));
        self.names_taken.insert(name.to_lowercase());
        NewInstance {
            table: table.clone(),
            name,
            supports_net: entry.mode.is_net() || previous.is_some_and(|i| i.supports_net),
            role: previous.and_then(|instance| instance.role.clone()),
            index: previous.and_then(|instance| instance.index.clone()),
            columns: Vec::new(),
            only_if_off: false,
        }
    }
}

fn by_table(instances: Vec<CaptureInstance>) -> HashMap<i32, Vec<CaptureInstance>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    for instance in instances {
        let of_table = tables.entry(instance.source_object_id).or_default();
        of_table.push(instance);
    }
    tables
}

/// Returns the instance that `run` would read.
fn instance_in_use<'a>(
    instances: &'a [CaptureInstance],
    entry: &TableConfig,
) -> Result<Option<&'a CaptureInstance>> {
    let Some(configured) = &entry.capture_instance else {
        return Ok(instances
            .iter()
            .rfind(|i| i.supports_net || !entry.mode.is_net()));
    };
    let index = find_by_name(configured, instances.iter().map(|i| i.name.as_str()))?;
    Ok(index.map(|index| &instances[index]))
}

/// Says why the table needs another instance, if it does.
fn missing_instance(
    name: &TableName,
    instances: &[CaptureInstance],
    entry: &TableConfig,
    added: &[String],
) -> Result<Option<Prerequisite>> {
    let Some(newest) = instances.last() else {
        return Ok(Some(Prerequisite::new(
            Some(name),
            "CDC is off for this table",
        )));
    };
    let used = instance_in_use(instances, entry)?;
    let reason = match (used, &entry.capture_instance) {
        // The config names the instance, and `check` reports whether it suits the mode.
        (Some(_), Some(_)) => return Ok(None),
        (None, Some(configured)) => format!("it has no capture instance {configured}"),
        (None, None) => format!(
            "capture instance {} does not support net changes",
            newest.name
        ),
        (Some(_), None) if added.is_empty() => return Ok(None),
        (Some(used), None) => format!(
            "capture instance {} leaves out {}, which a second instance would publish unless \
             exclude_columns names it",
            used.name,
            added.join(", ")
        ),
    };
    let prerequisite = Prerequisite::new(Some(name), reason);
    Ok(Some(prerequisite.required_if(used.is_none())))
}

fn leaves_columns_out(entry: &TableConfig) -> bool {
    !entry.include_columns.is_empty() || !entry.exclude_columns.is_empty()
}

fn wanted_columns(table: &Description, entry: &TableConfig) -> Result<Vec<String>> {
    // The key may come from an instance's unique index, which this description lacks.
    let mut keyless = entry.clone();
    keyless.mode = Mode::All;
    // What the login may see does not bear on what is captured.
    let table = Description {
        inexact_columns: Vec::new(),
        row_filters: Vec::new(),
        ..table.clone()
    };
    let read = Projection::new(&table, &ColumnRules::new(&table.schema.name, &keyless))?.read;
    Ok(read.columns.iter().map(|c| c.name.clone()).collect())
}

/// Returns the server's default name for an instance, with `_v2` and so on if that is taken.
fn free_name(table: &TableName, taken: &BTreeSet<String>) -> String {
    let mut base = format!("{}_{}", table.schema, table.table);
    while base.encode_utf16().count() > NAME_UNITS_MAX {
        base.pop();
    }
    let (mut name, mut version) = (base.clone(), 1);
    while taken.contains(&name.to_lowercase()) {
        version += 1;
        name = format!("{base}_v{version}");
    }
    name
}
