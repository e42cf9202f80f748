//! Lists the unmet prerequisites of the database, the login and each table.

use std::collections::BTreeMap;

use rowtide_core::{Database, Error, ErrorKind, Feed, Result, Source, TableName};
use rowtide_sqlserver::SqlServer;
use rowtide_sqlserver::inspect::{self, Fix, Setup, TableRights, TableSetup};

use super::capture::Captures;
use super::prerequisite::Prerequisite;
use crate::config::{Config, TableConfig};
use crate::pipeline::feeds;
use crate::pipeline::reader::bindings::Catalog;
use crate::pipeline::selection::{self, Candidates};

/// The login that `run` uses.
pub enum SourceLogin<'a> {
    WithUser(&'a SqlServer, Setup),
    /// A login that has no user in the database yet.
    WithoutUser(String),
}

impl SourceLogin<'_> {
    fn name(&self) -> String {
        match self {
            Self::WithUser(_, setup) => setup.user.clone(),
            Self::WithoutUser(name) => name.clone(),
        }
    }

    fn has(&self, right: impl Fn(&Setup) -> bool) -> bool {
        matches!(self, Self::WithUser(_, setup) if setup.is_owner || right(setup))
    }

    async fn rights_on(&self, table: &TableName) -> Result<TableRights> {
        match self {
            Self::WithUser(server, _) => inspect::table_rights(server, table).await,
            Self::WithoutUser(_) => Ok(TableRights::default()),
        }
    }

    async fn is_member_of(&self, role: &str) -> Result<bool> {
        match self {
            Self::WithUser(server, setup) => {
                Ok(setup.is_owner || inspect::is_member(server, role).await?)
            }
            Self::WithoutUser(_) => Ok(false),
        }
    }
}

/// Like [`find`], but allows for a login that has no user in the database yet, which only `admin`
/// can find out. `source` is connected as the login that `run` uses.
pub async fn find_for_enable(
    config: &Config,
    source: &SqlServer,
    admin: Option<&SqlServer>,
) -> Result<(Database, Vec<Prerequisite>)> {
    let server = admin.unwrap_or(source);
    let database = server.database().await.map_err(|error| match admin {
        Some(_) => error.context("as --admin-user"),
        None if error.kind == ErrorKind::Unreachable => Error::permanent(format!(
            "{error}. If the login has no user yet, --admin-user can make one"
        )),
        None => error,
    })?;
    // The config names the login only if it is a SQL login.
    let can_create_user = admin.is_some() && !config.source.user.is_empty();
    let login = match inspect::setup(source).await {
        Ok(setup) => SourceLogin::WithUser(source, setup),
        // The administrator could connect, so the server is up and the login lacks a user.
        Err(error) if can_create_user && error.kind == ErrorKind::Unreachable => {
            SourceLogin::WithoutUser(config.source.user.clone())
        }
        Err(error) => return Err(error),
    };
    let unmet = find(config, server, &database, &login).await?;
    Ok((database, unmet))
}

/// Returns the unmet prerequisites, in the order in which to fix them. The catalog is read through
/// `server`, which may be connected as an administrator.
pub async fn find(
    config: &Config,
    server: &SqlServer,
    database: &Database,
    login: &SourceLogin<'_>,
) -> Result<Vec<Prerequisite>> {
    let entries = config.required_tables()?;
    let setup = inspect::setup(server).await?;
    let mut tables = inspect::table_setups(server).await?;
    if let Some(control_table) = config.state.table_in_source() {
        tables.remove(control_table);
    }
    let existing: Vec<_> = tables.keys().cloned().collect();
    let catalog = catalog_of(&tables);
    // Here a pattern selects every table that it matches, and not only the captured ones.
    let candidates = Candidates {
        catalog: &catalog,
        existing: &tables
            .iter()
            .map(|(name, t)| (name.clone(), t.object_id))
            .collect(),
        bindings: &Default::default(),
        started: &existing,
    };
    let selection = selection::select(&entries, &candidates)?;

    let mut unmet = of_database(&feeds(&entries), database, &setup, login);
    let mut captures = Captures::read(server, database, &setup).await?;
    for entry in entries.iter().filter(|entry| entry.is_pattern()) {
        if !existing.iter().any(|name| entry.pattern().matches(name)) {
            let reason = format!(
                "{} fits no table that the login can see. Check the pattern, or look with \
                 `rowtide enable --admin-user`",
                entry.pattern()
            );
            unmet.push(Prerequisite::new(None, reason).required_if(selection.is_empty()));
        }
    }
    for (name, entry) in &selection {
        let table = tables.get(name);
        if table.is_none() && setup.is_owner {
            let reason = format!(
                "database {} has no such table. Check its name",
                database.name
            );
            unmet.push(Prerequisite::new(Some(name), reason));
            continue;
        }
        let capture = match entry.mode.feed() {
            Feed::Cdc if setup.lacks_cdc => continue,
            Feed::Cdc => captures.check(name, table, entry).await?,
            Feed::Tracking => tracking(name, table),
        };
        let is_on = table.is_some_and(|table| is_captured(table, entry.mode.feed()));
        let has_no_fix = capture.as_ref().is_some_and(|unmet| unmet.fix.is_none());
        let cannot_be_captured = table.is_some() && !is_on && has_no_fix;
        let mut of_table = Vec::from_iter(capture);
        if !cannot_be_captured {
            let roles = table.map_or_else(Vec::new, |table| captures.roles(table));
            of_table.extend(grants(name, table, entry, &roles, login).await?);
        } else if entry.is_pattern() && !login.rights_on(name).await?.is_visible {
            let (table, user) = (name.clone(), login.name());
            let reason = format!("{user} cannot see it, so nothing would say that it is left out");
            let grant = Fix::GrantDefinition { table, user };
            of_table.push(Prerequisite::new(Some(name), reason).with_fix(grant));
        }
        // `run` skips a table that only a pattern selects and that is not captured.
        let is_read = is_on || !entry.is_pattern();
        of_table.iter_mut().for_each(|p| p.is_required &= is_read);
        unmet.extend(of_table);
    }
    Ok(unmet)
}

fn is_captured(table: &TableSetup, feed: Feed) -> bool {
    match feed {
        Feed::Cdc => table.has_cdc,
        Feed::Tracking => table.has_tracking,
    }
}

/// Builds the part of a catalog that table selection uses. This needs no right on schema `cdc`.
fn catalog_of(tables: &BTreeMap<TableName, TableSetup>) -> Catalog {
    let of_feed = |feed| {
        let captured = tables.iter().filter(|(_, t)| is_captured(t, feed));
        let facts = captured.map(|(name, table)| (name.clone(), table.facts(name)));
        (feed, facts.collect())
    };
    [Feed::Cdc, Feed::Tracking].map(of_feed).into()
}

fn of_database(
    feeds: &[Feed],
    database: &Database,
    setup: &Setup,
    login: &SourceLogin,
) -> Vec<Prerequisite> {
    let (mut unmet, user, name) = (Vec::new(), login.name(), &database.name);
    let prerequisite = |reason: String| Prerequisite::new(None, reason);
    if setup.is_too_old {
        let version = &setup.version;
        unmet.push(prerequisite(format!(
            "this is SQL Server {version}. Upgrade to 2016 SP1 (13.0.4001) or later"
        )));
    }
    if matches!(login, SourceLogin::WithoutUser(_)) {
        let reason = format!("login {user} has no user in {name}");
        let login = user.clone();
        unmet.push(prerequisite(reason).with_fix(Fix::CreateUser { login }));
    }
    if feeds.contains(&Feed::Cdc) && setup.lacks_cdc {
        let reason = "the Express and Web editions have no CDC. Set mode = \"change-tracking\"";
        unmet.push(prerequisite(reason.into()));
    } else if feeds.contains(&Feed::Cdc) {
        if !database.cdc_enabled {
            let off = prerequisite(format!("CDC is off for database {name}"));
            unmet.push(off.with_fix(match setup.is_rds {
                true => Fix::EnableCdcOnRds {
                    database: name.clone(),
                },
                false => Fix::EnableCdc,
            }));
        }
        if !login.has(|setup| setup.can_read_cdc) {
            let reason = format!("{user} cannot read schema cdc");
            unmet.push(prerequisite(reason).with_fix(Fix::GrantCdc { user: user.clone() }));
        }
        if !login.has(|setup| setup.can_view_state) {
            let reason = format!(
                "{user} cannot see the capture job's scans, so capture health is unknown and a \
                 stopped job shows only after ten minutes"
            );
            let grant = Fix::GrantState { user };
            unmet.push(prerequisite(reason).with_fix(grant).required_if(false));
        }
    }
    if feeds.contains(&Feed::Tracking) && !setup.tracking_enabled {
        let reason = format!("Change Tracking is off for database {name}");
        let database = name.clone();
        unmet.push(prerequisite(reason).with_fix(Fix::EnableTracking { database }));
    }
    unmet
}

fn tracking(name: &TableName, table: Option<&TableSetup>) -> Option<Prerequisite> {
    let reason = match table {
        None => "Change Tracking may be off for this table",
        Some(table) if table.has_tracking => return None,
        Some(table) if table.has_primary_key => "Change Tracking is off for this table",
        Some(_) => {
            let reason = "Change Tracking needs a primary key. Add one, or set mode = \"all\"";
            return Some(Prerequisite::new(Some(name), reason));
        }
    };
    let fix = Fix::TrackTable {
        table: name.clone(),
        only_if_off: table.is_none(),
    };
    Some(Prerequisite::new(Some(name), reason).with_fix(fix))
}

async fn grants(
    name: &TableName,
    table: Option<&TableSetup>,
    entry: &TableConfig,
    roles: &[String],
    login: &SourceLogin<'_>,
) -> Result<Vec<Prerequisite>> {
    let (mut unmet, user) = (Vec::new(), login.name());
    let mut add = |reason, fix| unmet.push(Prerequisite::new(Some(name), reason).with_fix(fix));
    let rights = login.rights_on(name).await?;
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
                if !login.is_member_of(role).await? {
                    let reason = format!("{user} is not in its gating role {role}");
                    let (role, user) = (role.clone(), user.clone());
                    add(reason, Fix::JoinRole { role, user });
                }
            }
        }
    }
    Ok(unmet)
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
        let login = SourceLogin::WithoutUser("r".into());

        let unmet = of_database(&[Feed::Cdc], &database, &setup, &login);

        let fixes: Vec<_> = unmet.iter().map(|unmet| unmet.fix.clone()).collect();
        assert_eq!(fixes, [Some(Fix::CreateUser { login: "r".into() }), None]);
        assert!(unmet[1].reason.contains("change-tracking"));
    }
}
