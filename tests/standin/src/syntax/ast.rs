//! Statements. Queries and expressions inside them are sqlparser's.

use std::fmt;
use std::sync::Arc;

use sqlparser::ast::{Cte, Expr, ObjectName, Query, TableFactor, TableWithJoins};

use crate::types::Type;

/// `[database.][schema.]object`, unquoted.
#[derive(Clone, Debug)]
pub struct Name(pub Vec<String>);

impl Name {
    fn part_from_end(&self, back: usize) -> Option<&str> {
        self.0
            .iter()
            .nth_back(back)
            .map(String::as_str)
            .filter(|part| !part.is_empty())
    }

    pub fn object(&self) -> &str {
        self.part_from_end(0).unwrap_or("")
    }

    pub fn schema(&self) -> Option<&str> {
        self.part_from_end(1)
    }

    pub fn database(&self) -> Option<&str> {
        self.part_from_end(2)
    }

    /// A `#table` or a table variable.
    pub fn is_temporary(&self) -> bool {
        self.object().starts_with(['#', '@'])
    }

    pub fn sharing(&self) -> Sharing {
        match self.object().chars().next() {
            Some('#') => Sharing::Session,
            Some('@') => Sharing::Batch,
            _ => Sharing::Database,
        }
    }
}

/// Who can see a table: everyone, one session (a `#table`), or one batch (a table variable).
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Database,
    Session,
    Batch,
}

impl From<&ObjectName> for Name {
    fn from(name: &ObjectName) -> Self {
        Self(
            name.0
                .iter()
                .filter_map(|part| Some(part.as_ident()?.value.clone()))
                .collect(),
        )
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

pub enum Statement {
    Select(Box<Query>, QueryHints),
    /// The query is left without its INTO.
    SelectInto(Name, Box<Query>),
    Modify(Vec<Cte>, Box<Modification>),
    InsertBulk(BulkInsert),
    /// `INSERT ... EXEC`.
    InsertResults {
        target: Name,
        columns: Vec<String>,
        call: Box<Statement>,
    },
    Declare(Vec<Variable>),
    Assign(String, Box<Expr>),
    Set(Setting),
    Block(Vec<Statement>),
    If(Box<Expr>, Box<Statement>, Option<Box<Statement>>),
    While(Box<Expr>, Box<Statement>),
    Try(Vec<Statement>, Vec<Statement>),
    Break,
    Continue,
    Return,
    Print(Box<Expr>),
    /// Number, message and state; none to raise the caught error again.
    Throw(Vec<Expr>),
    /// Message, class and state.
    RaiseError(Vec<Expr>),
    WaitFor(Box<Expr>),
    Begin,
    Commit,
    /// With the name of a savepoint or of the transaction.
    Rollback(Option<String>),
    Save(String),
    Execute {
        status: Option<String>,
        procedure: Name,
        arguments: Vec<ArgumentExpr>,
    },
    ExecuteText(Box<Expr>),
    Use(String),
    /// A change inside the current database, and its text for `cdc.ddl_history`.
    Define(Arc<Definition>, String),
    Secure(SecurityChange),
    Administer(Administration),
}

/// What an OPTION clause changes about a query's cost.
#[derive(Clone, Copy, Default)]
pub struct QueryHints {
    /// Every join is a loop, in the order written.
    pub forces_loops: bool,
    /// The plan is made with the values of local variables.
    pub recompiles: bool,
    /// It is made without the values of parameters.
    pub ignores_parameters: bool,
}

pub struct Variable {
    pub name: String,
    pub declaration: String,
    pub initial: Option<Expr>,
}

pub struct ArgumentExpr {
    pub name: String,
    pub value: Expr,
    pub is_output: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Isolation {
    ReadUncommitted,
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
    Snapshot,
}

pub enum Setting {
    Isolation(Isolation),
    LockTimeout(i64),
    IdentityInsert(Name, bool),
    /// Upper-case names of options that are ON or OFF.
    Switches(Vec<String>, bool),
    /// An option whose given value changes nothing here.
    Inert,
}

pub type Assignments = Vec<(String, Expr)>;

pub enum Modification {
    Insert {
        target: Name,
        columns: Vec<String>,
        source: InsertSource,
    },
    Update(Selection, Assignments),
    Delete(Selection),
    Merge(Box<Merge>),
}

impl Modification {
    pub fn target(&self) -> &Name {
        match self {
            Modification::Insert { target, .. } => target,
            Modification::Update(selection, _) | Modification::Delete(selection) => {
                &selection.target
            }
            Modification::Merge(merge) => &merge.target,
        }
    }
}

pub enum InsertSource {
    Rows(Vec<Vec<Expr>>),
    Query(Box<Query>),
    Defaults,
    /// The rows of a bulk load, waiting in a SQLite table.
    Loaded {
        table: &'static str,
        types: Vec<Type>,
        keeps_nulls: bool,
    },
}

#[derive(Clone)]
pub struct BulkInsert {
    pub target: Name,
    /// Each with its declared type.
    pub columns: Vec<(String, String)>,
    /// Otherwise a NULL stands for the column's default.
    pub keeps_nulls: bool,
}

/// The rows that an UPDATE or DELETE works on.
pub struct Selection {
    pub top: Option<Expr>,
    pub target: Name,
    pub from: Vec<TableWithJoins>,
    pub filter: Option<Expr>,
}

pub struct Merge {
    pub target: Name,
    pub alias: Option<String>,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<MergeClause>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    Both,
    SourceOnly,
    TargetOnly,
}

pub struct MergeClause {
    pub matching: Matching,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

pub enum MergeAction {
    Insert(Vec<String>, Vec<Expr>),
    Update(Assignments),
    Delete,
}

pub enum Definition {
    CreateSchema(String),
    CreateType(Name, Box<ColumnDefinition>),
    CreateTable(Name, Elements),
    AlterTable(Name, Box<Alteration>),
    DropTables {
        names: Vec<Name>,
        if_exists: bool,
    },
    Truncate(Name),
    CreateIndex(Name, IndexDefinition),
    DropIndex {
        table: Name,
        name: String,
    },
    Transfer {
        table: Name,
        schema: String,
    },
    Storage(StorageChange),
    RowSecurity(RowSecurityChange),
    CreateView(Name, Box<Query>),
    CreateTrigger(TriggerDefinition),
    /// `kind` is the `type` in `sys.objects` of a view or of a trigger.
    DropModule {
        name: Name,
        kind: &'static str,
        if_exists: bool,
    },
}

impl Definition {
    pub fn sharing(&self) -> Sharing {
        match self {
            Definition::DropTables { names, .. } if names.iter().all(Name::is_temporary) => {
                Sharing::Session
            }
            Definition::CreateSchema(_)
            | Definition::CreateType(..)
            | Definition::Transfer { .. }
            | Definition::Storage(_)
            | Definition::RowSecurity(_)
            | Definition::CreateView(..)
            | Definition::CreateTrigger(_)
            | Definition::DropModule { .. }
            | Definition::DropTables { .. } => Sharing::Database,
            Definition::CreateTable(table, _)
            | Definition::AlterTable(table, _)
            | Definition::Truncate(table)
            | Definition::CreateIndex(table, _)
            | Definition::DropIndex { table, .. } => table.sharing(),
        }
    }
}

pub enum StorageChange {
    CreateFunction {
        name: String,
        declaration: String,
        is_right: bool,
        boundaries: Vec<Expr>,
    },
    CreateScheme {
        name: String,
        function: String,
    },
    /// `NEXT USED`, which can only name the one filegroup.
    PrepareScheme(String),
    /// SPLIT RANGE, or else MERGE RANGE.
    MoveBoundary {
        function: String,
        splits: bool,
        boundary: Box<Expr>,
    },
    Switch {
        from: SwitchSide,
        to: SwitchSide,
    },
    RebuildTable(Name),
    /// REBUILD, or else REORGANIZE. `index` is `None` for ALL.
    MaintainIndex {
        table: Name,
        index: Option<String>,
        rebuilds: bool,
    },
}

pub struct SwitchSide {
    pub table: Name,
    pub partition: Option<Box<Expr>>,
}

pub enum RowSecurityChange {
    CreateFunction {
        name: Name,
        parameters: Vec<(String, String)>,
        query: Box<Query>,
    },
    /// CREATE, or else ALTER.
    Policy {
        name: Name,
        is_new: bool,
        filters: Vec<FilterChange>,
        state: Option<bool>,
    },
    /// Of a policy, or else of a function.
    Drop {
        name: Name,
        is_policy: bool,
        if_exists: bool,
    },
}

pub struct FilterChange {
    pub table: Name,
    /// The function and its arguments for ADD, and `None` for DROP.
    pub call: Option<(Name, Vec<Expr>)>,
}

pub struct TriggerDefinition {
    pub name: Name,
    pub table: Name,
    pub is_instead: bool,
    /// Of `INSERT`, `UPDATE` and `DELETE`.
    pub events: Vec<&'static str>,
}

pub struct ForeignKeyDefinition {
    pub name: String,
    pub columns: Vec<String>,
    pub referenced: Name,
    pub keys: Vec<String>,
    pub on_delete: OnDelete,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnDelete {
    NoAction,
    Cascade,
    SetNull,
}

pub enum Alteration {
    Add(Elements),
    AddForeignKey(ForeignKeyDefinition),
    AlterColumn(Box<ColumnDefinition>),
    Mask { column: String, is_masked: bool },
    DropColumns(Vec<String>),
    DropConstraint(String),
    EnableTracking { columns: bool },
    DisableTracking,
}

#[derive(Default)]
pub struct Elements {
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
    pub placement: Option<Placement>,
}

/// What follows ON in the definition of a table or an index.
pub enum Placement {
    Primary,
    Scheme { name: String, column: String },
}

#[derive(Default)]
pub struct ColumnDefinition {
    pub name: String,
    /// Empty for a computed column.
    pub declaration: String,
    pub computed: Option<Expr>,
    pub collation: Option<String>,
    pub nullable: Option<bool>,
    /// Seed and step.
    pub identity: Option<(i64, i64)>,
    pub default: Option<Expr>,
    pub default_name: Option<String>,
    /// WITH VALUES: existing rows take the default even though the column is nullable.
    pub fills_rows: bool,
    pub sparse: bool,
    pub is_masked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IndexKind {
    PrimaryKey,
    UniqueConstraint,
    Unique,
    Plain,
}

pub struct IndexDefinition {
    pub name: Option<String>,
    pub kind: IndexKind,
    pub clustered: Option<bool>,
    /// Each with whether it descends.
    pub keys: Vec<(String, bool)>,
    pub included: Vec<String>,
    /// The one filter that is modelled: `WHERE column IS NOT NULL`.
    pub not_null: Option<String>,
    /// Without one, an index lies where its table does.
    pub placement: Option<Placement>,
}

pub enum SecurityChange {
    CreateUser {
        name: String,
        login: String,
    },
    CreateRole(String),
    DropPrincipal(String),
    Membership {
        role: String,
        member: String,
        joins: bool,
    },
    /// `granted` is false for DENY and `None` for REVOKE.
    Permit {
        granted: Option<bool>,
        permissions: Vec<String>,
        on: SecurableName,
        grantees: Vec<String>,
    },
}

pub enum SecurableName {
    Database,
    Schema(String),
    Object(Name),
    Column(Name, String),
}

pub enum Administration {
    CreateLogin {
        name: String,
        password: String,
    },
    ChangePassword {
        name: String,
        password: String,
    },
    DropLogin(String),
    CreateDatabase {
        name: String,
        collation: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    /// `name` is `None` for CURRENT.
    AlterDatabase {
        name: Option<String>,
        option: DatabaseOption,
        evicts: bool,
    },
    Backup {
        name: String,
        device: Box<Expr>,
    },
    Restore {
        name: String,
        device: Box<Expr>,
    },
    Kill(i64),
    Checkpoint,
    /// It has nothing left to do.
    Reconfigure,
}

#[derive(Clone, Copy)]
pub enum DatabaseOption {
    SingleUser(bool),
    Online(bool),
    ReadOnly(bool),
    AllowSnapshot(bool),
    ReadCommittedSnapshot(bool),
    Recovery(u8),
    Tracking(Option<Retention>),
}

impl DatabaseOption {
    /// Whether other connections have to leave first.
    pub fn needs_solitude(self) -> bool {
        matches!(
            self,
            Self::SingleUser(true)
                | Self::Online(false)
                | Self::ReadOnly(_)
                | Self::ReadCommittedSnapshot(_)
        )
    }
}

#[derive(Clone, Copy)]
pub struct Retention {
    pub period: i64,
    /// 1 minutes, 2 hours, 3 days.
    pub unit: i64,
    pub auto_cleanup: bool,
}

pub const UNMASK: &str = "UNMASK";

/// The permissions that belong to the server, and not to a database.
pub const VIEW_SERVER_STATE: &str = "VIEW SERVER STATE";
pub const VIEW_ANY_DATABASE: &str = "VIEW ANY DATABASE";
