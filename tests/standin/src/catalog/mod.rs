//! What a database contains. A catalog is immutable once committed: a writer edits its own copy.

pub mod module;
pub mod partitions;
pub mod security;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use table::{Column, Index, Table, TableKind, Tracking};

use crate::error::Result;
use crate::syntax::ast::{Name, Retention};
use crate::syntax::name_in_string;
use crate::types::{Collation, Lsn, Type};
use module::{Body, Filter, ForeignKey, Module, Trigger};
use partitions::Partitions;
use security::{Rights, Security};

pub const DBO: i32 = 1;
pub const SYS: i32 = 4;

#[derive(Clone)]
pub struct Catalog {
    /// Differs between any two catalogs that may differ.
    pub stamp: u64,
    pub collation: Collation,
    pub schemas: BTreeMap<i32, String>,
    pub tables: BTreeMap<i32, Arc<Table>>,
    /// By schema and folded name. Shared, because each DDL statement copies the map.
    names: HashMap<(i32, Arc<str>), Object>,
    pub aliases: Vec<Alias>,
    pub modules: BTreeMap<i32, Module>,
    pub partitions: Partitions,
    pub security: Security,
    /// The id of `cdc.lsn_time_mapping`, while CDC is enabled.
    pub time_mapping: Option<i32>,
    /// By the id of the change table.
    pub instances: BTreeMap<i32, Arc<Instance>>,
    pub tracking: Option<Retention>,
    last_id: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Table(i32),
    Module(i32),
    ChangeFunction { instance: i32, net: bool },
}

impl Object {
    /// An instance's functions take the ids after that of its change table.
    pub fn id(self) -> i32 {
        match self {
            Object::Table(id) | Object::Module(id) => id,
            Object::ChangeFunction { instance, net } => instance + 1 + i32::from(net),
        }
    }
}

/// A type made by CREATE TYPE.
#[derive(Clone)]
pub struct Alias {
    pub id: i64,
    pub schema: i32,
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
}

/// A capture instance.
#[derive(Clone)]
pub struct Instance {
    pub name: String,
    pub change_table: i32,
    pub source: i32,
    /// The commit that enabled it.
    pub enabled_at: Lsn,
    pub low_watermark: Lsn,
    pub supports_net: bool,
    pub allows_switch: bool,
    pub role: Option<String>,
    pub index: Option<String>,
    /// Source column ids, in mask order.
    pub captured: Vec<i32>,
    /// Positions in `captured`.
    pub key: Vec<usize>,
    pub computed: Vec<usize>,
    pub created: i64,
    pub history: Vec<DdlEvent>,
}

#[derive(Clone)]
pub struct DdlEvent {
    pub command: String,
    pub changed_column_type: bool,
    pub lsn: Lsn,
    pub time: i64,
}

impl Instance {
    /// Where the captured columns start in the change table.
    pub const FIRST_CAPTURED: usize = 5;

    pub fn function_name(&self, net: bool) -> String {
        format!(
            "fn_cdc_get_{}_changes_{}",
            if net { "net" } else { "all" },
            self.name
        )
    }

    pub fn functions(&self) -> impl Iterator<Item = (String, Object)> {
        [false, true]
            .into_iter()
            .filter(|&net| !net || self.supports_net)
            .map(|net| {
                (
                    self.function_name(net),
                    Object::ChangeFunction {
                        instance: self.change_table,
                        net,
                    },
                )
            })
    }

    /// Until capture reaches a new instance, servers show either NULL or a start above the maximum
    /// LSN (and then zeros from `fn_cdc_get_min_lsn`). Instances take turns at each.
    pub fn visible_start(&self, captured: Option<Lsn>) -> Option<Lsn> {
        (self.has_started(captured) || self.change_table % 2 == 0).then_some(self.low_watermark)
    }

    /// A DDL statement shows only once capture has reached it.
    pub fn history_until(&self, captured: Lsn) -> impl Iterator<Item = &DdlEvent> {
        self.history
            .iter()
            .filter(move |event| event.lsn <= captured)
    }

    pub fn has_started(&self, captured: Option<Lsn>) -> bool {
        captured >= Some(self.enabled_at)
    }

    /// CDC's own test: SELECT on the source, and the gating role if there is one.
    pub fn is_readable_with(&self, rights: &Rights, catalog: &Catalog) -> bool {
        rights.is_owner()
            || (rights.has_on("SELECT", &catalog.tables[&self.source])
                && self.role.as_ref().is_none_or(|role| rights.is_member(role)))
    }
}

fn next_stamp() -> u64 {
    static STAMPS: AtomicU64 = AtomicU64::new(0);
    STAMPS.fetch_add(1, Ordering::Relaxed)
}

impl Catalog {
    pub fn new(collation: Collation) -> Self {
        let schemas = (1..)
            .zip(["dbo", "guest", "INFORMATION_SCHEMA", "sys"].map(String::from))
            .collect();
        Self {
            stamp: next_stamp(),
            collation,
            schemas,
            tables: BTreeMap::new(),
            names: HashMap::new(),
            aliases: Vec::new(),
            modules: BTreeMap::new(),
            partitions: Partitions::default(),
            security: Security::default(),
            time_mapping: None,
            instances: BTreeMap::new(),
            tracking: None,
            last_id: 901_578_250,
        }
    }

    pub fn edit(shared: &mut Arc<Self>) -> &mut Self {
        let catalog = Arc::make_mut(shared);
        catalog.stamp = next_stamp();
        catalog
    }

    /// Ids are far enough apart for an object's functions and constraints to take those between.
    pub fn next_id(&mut self) -> i32 {
        self.last_id += 1057;
        self.last_id
    }

    pub fn schema_id(&self, name: &str) -> Option<i32> {
        self.schemas
            .iter()
            .find(|(_, schema)| self.collation.same_name(schema, name))
            .map(|(id, _)| *id)
    }

    pub fn add_schema(&mut self, name: &str) -> Result<i32> {
        if self.schema_id(name).is_some() {
            bail!(
                2714,
                "There is already an object named '{name}' in the database."
            );
        }
        let id = self.schemas.keys().last().map_or(DBO, |last| last + 1);
        self.schemas.insert(id, name.into());
        Ok(id)
    }

    /// The schema that a name gives or implies.
    pub fn schema_of(&self, name: &Name) -> Option<i32> {
        name.schema()
            .map_or(Some(DBO), |schema| self.schema_id(schema))
    }

    pub fn find(&self, name: &Name) -> Option<Object> {
        self.names
            .get(&(
                self.schema_of(name)?,
                self.collation.fold(name.object()).into(),
            ))
            .copied()
    }

    pub fn find_table(&self, name: &Name) -> Option<&Arc<Table>> {
        match self.find(name)? {
            Object::Table(id) => self.tables.get(&id),
            Object::Module(_) | Object::ChangeFunction { .. } => None,
        }
    }

    pub fn add_name(&mut self, schema: i32, name: &str, object: Object) -> Result<()> {
        match self
            .names
            .insert((schema, self.collation.fold(name).into()), object)
        {
            Some(_) => bail!(
                2714,
                "There is already an object named '{name}' in the database."
            ),
            None => Ok(()),
        }
    }

    pub fn remove_name(&mut self, schema: i32, name: &str) {
        self.names
            .remove(&(schema, self.collation.fold(name).into()));
    }

    pub fn add_table(&mut self, table: Table) -> Result<()> {
        self.add_name(table.schema, &table.name, Object::Table(table.id))?;
        self.tables.insert(table.id, Arc::new(table));
        Ok(())
    }

    pub fn remove_table(&mut self, id: i32) {
        if let Some(table) = self.tables.remove(&id) {
            self.remove_name(table.schema, &table.name);
        }
        let children: Vec<_> = self.children_of(id).map(|module| module.id).collect();
        children.into_iter().for_each(|id| self.remove_module(id));
    }

    pub fn remove_module(&mut self, id: i32) {
        if let Some(module) = self.modules.remove(&id) {
            self.remove_name(module.schema, &module.name);
        }
    }

    /// A table's triggers and foreign keys.
    pub fn children_of(&self, table: i32) -> impl Iterator<Item = &Module> {
        self.modules
            .values()
            .filter(move |module| module.parent() == Some(table))
    }

    pub fn triggers_on(&self, table: i32) -> impl Iterator<Item = &Trigger> {
        self.children_of(table)
            .filter_map(|module| match &module.body {
                Body::Trigger(trigger) => Some(trigger),
                _ => None,
            })
    }

    pub fn foreign_keys(&self) -> impl Iterator<Item = (&Module, &ForeignKey)> {
        self.modules
            .values()
            .filter_map(|module| match &module.body {
                Body::ForeignKey(key) => Some((module, key)),
                _ => None,
            })
    }

    /// Whether another table has a foreign key to it.
    pub fn is_referenced(&self, table: i32) -> bool {
        self.foreign_keys()
            .any(|(_, key)| key.referenced == table && key.table != table)
    }

    pub fn find_view(&self, name: &Name) -> Option<&Arc<Table>> {
        self.modules.get(&self.find(name)?.id())?.view()
    }

    pub fn table_mut(&mut self, id: i32) -> &mut Table {
        Arc::make_mut(self.tables.get_mut(&id).expect("a table of this catalog"))
    }

    pub fn instance_mut(&mut self, id: i32) -> &mut Instance {
        Arc::make_mut(
            self.instances
                .get_mut(&id)
                .expect("an instance of this catalog"),
        )
    }

    pub fn instance(&self, name: &str) -> Option<&Arc<Instance>> {
        let change_table = Name(vec!["cdc".into(), format!("{}_CT", name.trim_end())]);
        self.instances.get(&self.find(&change_table)?.id())
    }

    pub fn instances_of(&self, source: i32) -> impl Iterator<Item = &Arc<Instance>> {
        self.instances
            .values()
            .filter(move |instance| instance.source == source)
    }

    /// Every policy's filters, each with whether its policy is on.
    pub fn filters(&self) -> impl Iterator<Item = (&Filter, bool)> {
        let policies = self.modules.values().filter_map(Module::policy);
        policies.flat_map(|policy| {
            policy
                .filters
                .iter()
                .map(|filter| (&**filter, policy.is_enabled))
        })
    }

    /// A policy holds on to its table even while it is off.
    pub fn has_policy_on(&self, table: i32) -> bool {
        self.filters().any(|(filter, _)| filter.table == table)
    }

    /// The change table's copies of the captured columns.
    pub fn captured_columns(&self, instance: &Instance) -> &[Column] {
        &self.tables[&instance.change_table].columns[Instance::FIRST_CAPTURED..]
            [..instance.captured.len()]
    }

    pub fn alias(&self, declaration: &str) -> Option<&Alias> {
        if self.aliases.is_empty() {
            return None;
        }
        let name = name_in_string(declaration)?;
        let schema = self.schema_of(&name)?;
        self.aliases.iter().find(|alias| {
            alias.schema == schema && self.collation.same_name(&alias.name, name.object())
        })
    }

    /// Resolves a built-in type or an alias.
    pub fn resolve_type(&self, declaration: &str, default_length: u16) -> Result<Type> {
        match self.alias(declaration) {
            Some(alias) => Ok(alias.ty),
            None => Type::declared(declaration, default_length, self.collation),
        }
    }
}
