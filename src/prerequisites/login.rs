//! The login that `run` uses, and what it may do.

use rowtide_core::{Result, TableName};
use rowtide_sqlserver::SqlServer;
use rowtide_sqlserver::inspect::{self, Setup, TableRights};

pub enum SourceLogin<'a> {
    WithUser(&'a SqlServer, Setup),
    /// A login that has no user in the database yet.
    WithoutUser(String),
}

impl SourceLogin<'_> {
    pub(super) fn name(&self) -> String {
        match self {
            Self::WithUser(_, setup) => setup.user.clone(),
            Self::WithoutUser(name) => name.clone(),
        }
    }

    pub(super) fn has(&self, right: impl Fn(&Setup) -> bool) -> bool {
        matches!(self, Self::WithUser(_, setup) if setup.is_owner || right(setup))
    }

    pub(super) async fn rights_on(&self, table: &TableName) -> Result<TableRights> {
        match self {
            Self::WithUser(server, _) => inspect::table_rights(server, table).await,
            Self::WithoutUser(_) => Ok(TableRights::default()),
        }
    }

    pub(super) async fn is_member_of(&self, role: &str) -> Result<bool> {
        match self {
            Self::WithUser(server, setup) => {
                Ok(setup.is_owner || inspect::is_member(server, role).await?)
            }
            Self::WithoutUser(_) => Ok(false),
        }
    }
}
