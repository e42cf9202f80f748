//! What the database and the login still lack, for `enable` and `check` alike.

use std::fmt;

use rowtide_core::{Database, Feed, Result, TableName};
use rowtide_sqlserver::SqlServer;
use rowtide_sqlserver::inspect::{self, Fix, Setup, TableRights, TableSetup};

use super::capture::Captures;
use crate::config::{Config, TableConfig};
use crate::pipeline::feeds;
use crate::pipeline::reader::poller::Catalog;
use crate::pipeline::selection::{self, Candidates};

pub struct Need {
    pub table: Option<TableName>,
    pub reason: String,
    /// `None` if it takes a decision.
    pub remedy: Option<Fix>,
    /// Whether `run` fails without it.
    pub is_required: bool,
    /// It may be as its owner wants it.
    pub is_note: bool,
}

impl Need {
    pub(super) fn new(table: Option<&TableName>, reason: impl Into<String>) -> Self {
        Self {
            table: table.cloned(),
            reason: reason.into(),
            remedy: None,
            is_required: true,
            is_note: false,
        }
    }

    pub(super) fn note(table: &TableName, reason: String) -> Self {
        Self {
            is_note: true,
            ..Self::new(Some(table), reason).required_if(false)
        }
    }

    pub(super) fn met_by(self, remedy: Fix) -> Self {
        Self {
            remedy: Some(remedy),
            ..self
        }
    }

    pub(super) fn required_if(self, is_required: bool) -> Self {
        Self {
            is_required,
            ..self
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "{table}: {}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

/// Whom `run` logs in as.
pub enum Reader<'a> {
    User(&'a SqlServer, Setup),
    /// A login that has no user in the database yet.
    Login(String),
}

impl Reader<'_> {
    fn name(&self) -> String {
        match self {
            Self::User(_, setup) => setup.user.clone(),
            Self::Login(login) => login.clone(),
        }
    }

    fn has(&self, right: impl Fn(&Setup) -> bool) -> bool {
        matches!(self, Self::User(_, setup) if setup.is_owner || right(setup))
    }

    async fn rights_on(&self, table: &TableName) -> Result<TableRights> {
        match self {
            Self::User(server, _) => inspect::table_rights(server, table).await,
            Self::Login(_) => Ok(TableRights::default()),
        }
    }

    async fn is_in(&self, role: &str) -> Result<bool> {
        match self {
            Self::User(server, setup) => {
                Ok(setup.is_owner || inspect::is_member(server, role).await?)
            }
            Self::Login(_) => Ok(false),
        }
    }
}

/// The needs in the order in which to meet them. `server` is the login that looks.
pub async fn find(
    config: &Config,
    server: &SqlServer,
    database: &Database,
    reader: &Reader<'_>,
) -> Result<Vec<Need>> {
    let entries = config.required_tables()?;
    let (setup, mut tables) = (
        inspect::setup(server).await?,
        inspect::table_setups(server).await?,
    );
    if let Some(control_table) = config.state.table_in_source() {
        tables.remove(control_table);
    }
    let existing: Vec<_> = tables.keys().cloned().collect();
    let catalog = catalog_of(&tables);
    // Here a pattern stands for every table that it fits, and not only for the captured ones.
    let candidates = Candidates {
        catalog: &catalog,
        existing: &existing,
        started: &existing,
    };
    let selection = selection::select(&entries, &candidates)?;

    let mut needs = of_database(&feeds(&entries), database, &setup, reader);
    let mut captures = Captures::read(server, database, &setup).await?;
    for entry in entries.iter().filter(|entry| entry.is_pattern()) {
        if !existing.iter().any(|name| entry.pattern().matches(name)) {
            let reason = format!(
                "{} fits no table that the login can see. Check the pattern, or look with \
                 `rowtide enable --admin-user`",
                entry.pattern()
            );
            needs.push(Need::new(None, reason).required_if(selection.is_empty()));
        }
    }
    for (name, entry) in &selection {
        let table = tables.get(name);
        if table.is_none() && setup.is_owner {
            let reason = format!(
                "database {} has no such table. Check its name",
                database.name
            );
            needs.push(Need::new(Some(name), reason));
            continue;
        }
        let capture = match entry.mode.feed() {
            Feed::Cdc if setup.lacks_cdc => continue,
            Feed::Cdc => captures.need(name, table, entry).await?,
            Feed::Tracking => tracking(name, table),
        };
        let is_on = table.is_some_and(|table| is_captured(table, entry.mode.feed()));
        let is_hopeless =
            table.is_some() && !is_on && capture.as_ref().is_some_and(|need| need.remedy.is_none());
        let mut of_table = Vec::from_iter(capture);
        if !is_hopeless {
            let roles = table.map_or_else(Vec::new, |table| captures.roles(table));
            of_table.extend(grants(name, table, entry, &roles, reader).await?);
        } else if entry.is_pattern() && !reader.rights_on(name).await?.is_visible {
            let (table, user) = (name.clone(), reader.name());
            let reason = format!("{user} cannot see it, so nothing would say that it is left out");
            let grant = Fix::GrantDefinition { table, user };
            of_table.push(Need::new(Some(name), reason).met_by(grant));
        }
        // `run` passes over the tables of a pattern that are not captured.
        let is_read = is_on || !entry.is_pattern();
        needs.extend(of_table.into_iter().map(|need| {
            let is_required = need.is_required && is_read;
            need.required_if(is_required)
        }));
    }
    Ok(needs)
}

fn is_captured(table: &TableSetup, feed: Feed) -> bool {
    match feed {
        Feed::Cdc => table.has_cdc,
        Feed::Tracking => table.has_tracking,
    }
}

/// As much of a catalog as the roster reads, which needs no right to schema `cdc`.
fn catalog_of<'a>(
    tables: impl IntoIterator<Item = (&'a TableName, &'a TableSetup)> + Copy,
) -> Catalog {
    let of_feed = |feed| {
        let captured = tables.into_iter().filter(|(_, t)| is_captured(t, feed));
        let facts = captured.map(|(name, table)| (name.clone(), table.facts(name)));
        (feed, facts.collect())
    };
    [Feed::Cdc, Feed::Tracking].map(of_feed).into()
}

fn of_database(feeds: &[Feed], database: &Database, setup: &Setup, reader: &Reader) -> Vec<Need> {
    let (mut needs, user, name) = (Vec::new(), reader.name(), &database.name);
    let need = |reason: String| Need::new(None, reason);
    if setup.is_too_old {
        let version = &setup.version;
        needs.push(need(format!(
            "this is SQL Server {version}. Upgrade to 2016 SP1 (13.0.4001) or later"
        )));
    }
    if let Reader::Login(login) = reader {
        let (reason, login) = (
            format!("login {login} has no user in {name}"),
            login.clone(),
        );
        needs.push(need(reason).met_by(Fix::CreateUser { login }));
    }
    if feeds.contains(&Feed::Cdc) && setup.lacks_cdc {
        let reason = "the Express and Web editions have no CDC. Set mode = \"change-tracking\"";
        needs.push(need(reason.into()));
    } else if feeds.contains(&Feed::Cdc) {
        if !database.cdc_enabled {
            let off = need(format!("CDC is off for database {name}"));
            needs.push(off.met_by(match setup.is_rds {
                true => Fix::EnableCdcOnRds {
                    database: name.clone(),
                },
                false => Fix::EnableCdc,
            }));
        }
        if !reader.has(|setup| setup.can_read_cdc) {
            let reason = format!("{user} cannot read schema cdc");
            needs.push(need(reason).met_by(Fix::GrantCdc { user: user.clone() }));
        }
        if !reader.has(|setup| setup.can_view_state) {
            let reason = format!(
                "{user} cannot see the capture job's scans, so capture health is unknown and a \
                 stopped job shows only after ten minutes"
            );
            let grant = Fix::GrantState { user };
            needs.push(need(reason).met_by(grant).required_if(false));
        }
    }
    if feeds.contains(&Feed::Tracking) && !setup.tracking_enabled {
        let reason = format!("Change Tracking is off for database {name}");
        let database = name.clone();
        needs.push(need(reason).met_by(Fix::EnableTracking { database }));
    }
    needs
}

fn tracking(name: &TableName, table: Option<&TableSetup>) -> Option<Need> {
    let need = |reason| Need::new(Some(name), reason);
    let track = |only_if_off| Fix::TrackTable {
        table: name.clone(),
        only_if_off,
    };
    match table {
        None => Some(need("Change Tracking may be off for this table").met_by(track(true))),
        Some(table) if table.has_tracking => None,
        Some(table) if table.has_primary_key => {
            Some(need("Change Tracking is off for this table").met_by(track(false)))
        }
        Some(_) => Some(need(
            "Change Tracking needs a primary key. Add one, or set mode = \"all\"",
        )),
    }
}

async fn grants(
    name: &TableName,
    table: Option<&TableSetup>,
    entry: &TableConfig,
    roles: &[String],
    reader: &Reader<'_>,
) -> Result<Vec<Need>> {
    let (mut needs, user) = (Vec::new(), reader.name());
    let mut add = |reason, remedy| needs.push(Need::new(Some(name), reason).met_by(remedy));
    let rights = reader.rights_on(name).await?;
    if !rights.can_select {
        let reason = match table {
            Some(_) => format!("{user} has no SELECT on it"),
            None => format!("{user} cannot see it, or the database has no such table"),
        };
        let (table, user) = (name.clone(), user.clone());
        add(reason, Fix::GrantSelect { table, user });
    }
    match entry.mode.feed() {
        Feed::Tracking if rights.can_view_tracking => {}
        Feed::Tracking => {
            let (reason, table) = (format!("{user} cannot read its changes"), name.clone());
            add(reason, Fix::GrantTracking { table, user });
        }
        Feed::Cdc => {
            for role in roles {
                if !reader.is_in(role).await? {
                    let reason = format!("{user} is not in its gating role {role}");
                    let (role, user) = (role.clone(), user.clone());
                    add(reason, Fix::JoinRole { role, user });
                }
            }
        }
    }
    Ok(needs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edition_without_cdc_gets_no_statement_that_would_fail() {
        let database = Database {
            name: "HR".into(),
            fork: None,
            cdc_enabled: false,
            snapshot_allowed: false,
            read_only: false,
            utc_offset_minutes: 0,
        };
        let setup = Setup {
            lacks_cdc: true,
            ..Setup::default()
        };

        let needs = of_database(&[Feed::Cdc], &database, &setup, &Reader::Login("r".into()));

        let remedies: Vec<_> = needs.iter().map(|need| need.remedy.clone()).collect();
        assert_eq!(
            remedies,
            [Some(Fix::CreateUser { login: "r".into() }), None]
        );
        assert!(needs[1].reason.contains("change-tracking"));
    }
}
