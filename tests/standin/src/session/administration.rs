//! Statements about logins and whole databases.

use sqlparser::ast::Expr;

use super::state::Session;
use super::{data, settings};
use crate::catalog::Catalog;
use crate::catalog::security::Account;
use crate::error::Result;
use crate::server::MASTER;
use crate::server::connections::Connection;
use crate::storage::{Database, Snapshot, commits};
use crate::syntax::ast::{Administration, DatabaseOption, Retention};
use crate::types::{Collation, Payload, Type};

pub(super) fn administer(session: &mut Session, statement: &Administration) -> Result<()> {
    let is_own_database = matches!(statement, Administration::Checkpoint)
        || matches!(statement, Administration::AlterDatabase { name, .. } if name.as_ref().is_none_or(|name| session.database.is_named(name)));
    let context = session.context()?;
    if !(context.rights.is_sysadmin || (is_own_database && context.rights.is_owner())) {
        bail!(
            15247,
            "User does not have permission to perform this action."
        );
    }
    if session.state.transaction_count > 0 {
        bail!(
            226,
            "The statement is not allowed within a multi-statement transaction."
        );
    }
    let server = session.server.clone();
    match statement {
        Administration::CreateLogin { name, password } => {
            if server.account(name).is_some() {
                bail!(15025, "The server principal '{name}' already exists.");
            }
            server.accounts.lock().push(Account {
                name: name.clone(),
                password: password.clone(),
                is_sysadmin: false,
                views_server_state: false,
                views_any_database: true,
            });
            Ok(())
        }
        Administration::ChangePassword { name, password } => {
            server.change_account(name, |account| account.password.clone_from(password))
        }
        Administration::DropLogin(name) => {
            server.change_account(name, |_| ())?;
            server
                .accounts
                .lock()
                .retain(|account| !account.name.eq_ignore_ascii_case(name));
            Ok(())
        }
        Administration::CreateDatabase { name, collation } => server.create_database(
            name,
            collation
                .as_deref()
                .map_or(Ok(Collation::server()), Collation::named)?,
        ),
        Administration::DropDatabase { name, if_exists } => server.drop_database(name, *if_exists),
        Administration::AlterDatabase {
            name,
            option,
            evicts,
        } => alter_database(session, name.as_deref(), *option, *evicts),
        Administration::Backup { name, device } => {
            server.back_up(name, &device_name(session, device)?)
        }
        Administration::Restore { name, .. } if session.database.is_named(name) => {
            bail!(
                3102,
                "RESTORE cannot process database '{name}' because it is in use by this session."
            )
        }
        Administration::Restore { name, device } => {
            server.restore(name, &device_name(session, device)?)
        }
        Administration::Kill(spid) => kill(session, *spid),
        Administration::Checkpoint => {
            session.database.settings.lock().checkpointed_version = context.snapshot.version;
            Ok(())
        }
        Administration::Reconfigure => Ok(()),
    }
}

fn device_name(session: &mut Session, device: &Expr) -> Result<String> {
    match data::value_as(session, device, Type::nvarchar_max(Collation::server()))? {
        name if name.is_null() => bail!(3044, "Invalid zero-length device name."),
        name => Ok(name.str().into()),
    }
}

fn kill(session: &Session, spid: i64) -> Result<()> {
    let is_victim = |connection: &Connection| i64::from(connection.spid) == spid;
    if is_victim(&session.ticket.connection) {
        bail!(6104, "Cannot use KILL to kill your own process.");
    }
    if !session.server.connections.any(is_victim) {
        bail!(6106, "Process ID {spid} is not an active process ID.");
    }
    session.server.connections.kill(is_victim);
    Ok(())
}

fn alter_database(
    session: &mut Session,
    name: Option<&str>,
    option: DatabaseOption,
    evicts: bool,
) -> Result<()> {
    let database = name.map_or(Ok(session.database.clone()), |name| {
        session.server.database(name)
    });
    let database = database.map_err(|_| {
        error!(
            5011,
            "User does not have permission to alter the database, or the database does not exist."
        )
    })?;
    if database.is_named(MASTER) {
        bail!(5058, "The option cannot be set in database 'master'.");
    }
    let (id, spid) = (database.id, session.state.spid);
    let is_other_user = |connection: &Connection| connection.is_in(id) && connection.spid != spid;
    // A real server would wait for them to leave.
    if option.needs_solitude() && !evicts && session.server.connections.any(is_other_user) {
        bail!(
            5070,
            "Database state cannot be changed while other users are using the database '{}'",
            database.name
        );
    }
    let settings = || database.settings.lock();
    match option {
        DatabaseOption::SingleUser(is_on) => settings().single_user = is_on,
        DatabaseOption::Online(is_on) => settings().online = is_on,
        DatabaseOption::ReadOnly(is_on) => settings().read_only = is_on,
        DatabaseOption::AllowSnapshot(is_on) => settings().allows_snapshot = is_on,
        DatabaseOption::ReadCommittedSnapshot(is_on) => settings().read_committed_snapshot = is_on,
        DatabaseOption::Recovery(model) => settings().recovery_model = model,
        DatabaseOption::Tracking(retention) => {
            database.maintain(|store, next| {
                set_tracking(&database, next, retention).and_then(|()| commits::clear(store))
            })?;
            settings().checkpointed_version = 0;
        }
    }
    if option.needs_solitude() && evicts {
        session.server.connections.kill(is_other_user);
    }
    if session.database.id == id && !settings().online {
        settings::use_database(session, MASTER)?;
    }
    Ok(())
}

/// Turning it off forgets the version, so that a reader's position can come to lie in the future.
fn set_tracking(
    database: &Database,
    next: &mut Snapshot,
    retention: Option<Retention>,
) -> Result<()> {
    let name = &database.name;
    match (next.catalog.tracking, retention) {
        (Some(_), Some(_)) => bail!(
            5088,
            "Change tracking is already enabled for database '{name}'."
        ),
        (None, None) => bail!(5089, "Change tracking is disabled for database '{name}'."),
        _ if next
            .catalog
            .tables
            .values()
            .any(|table| table.tracking.is_some()) =>
        {
            bail!(
                22115,
                "Change tracking is enabled for one or more tables in database '{name}'."
            )
        }
        _ => {}
    }
    Catalog::edit(&mut next.catalog).tracking = retention;
    next.version = 0;
    Ok(())
}
