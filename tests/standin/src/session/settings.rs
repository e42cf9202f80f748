//! SET and USE.

use std::rc::Rc;

use super::login;
use super::state::Session;
use crate::error::Result;
use crate::storage::Store;
use crate::syntax::ast::{Name, Setting};

pub(super) fn set(session: &mut Session, setting: &Setting) -> Result<()> {
    match setting {
        Setting::Isolation(level) => session.state.options.isolation = *level,
        Setting::LockTimeout(timeout) => {
            session.state.options.lock_timeout_ms = u64::try_from(*timeout).ok()
        }
        Setting::IdentityInsert(table, is_on) => set_identity_insert(session, table, *is_on)?,
        Setting::Switches(names, is_on) => names
            .iter()
            .try_for_each(|name| switch(session, name, *is_on))?,
        Setting::Inert => {}
    }
    Ok(())
}

fn switch(session: &mut Session, name: &str, is_on: bool) -> Result<()> {
    let options = &mut session.state.options;
    match (name, is_on) {
        ("NOCOUNT", _) => options.no_count = is_on,
        ("XACT_ABORT", _) => options.aborts_transaction = is_on,
        ("IMPLICIT_TRANSACTIONS", _) => options.implicit_transactions = is_on,
        // What drivers set as they connect, and how the stand-in behaves anyway.
        (
            "ANSI_NULLS"
            | "ANSI_NULL_DFLT_ON"
            | "ANSI_PADDING"
            | "ANSI_WARNINGS"
            | "ARITHABORT"
            | "CONCAT_NULL_YIELDS_NULL"
            | "QUOTED_IDENTIFIER",
            true,
        )
        | ("CURSOR_CLOSE_ON_COMMIT" | "NUMERIC_ROUNDABORT" | "FMTONLY", false) => {}
        _ => unsupported!("SET {name} {}", if is_on { "ON" } else { "OFF" }),
    }
    Ok(())
}

fn set_identity_insert(session: &mut Session, name: &Name, is_on: bool) -> Result<()> {
    let table = session.context()?.table(name)?;
    if table.columns.iter().all(|column| column.identity.is_none()) {
        bail!(
            8106,
            "Table '{name}' does not have the identity property. Cannot perform SET operation."
        );
    }
    let current = &mut session.state.options.identity_insert;
    match *current {
        Some(other) if other != table.id && is_on => {
            bail!(8107, "IDENTITY_INSERT is already ON for another table.")
        }
        Some(other) if other != table.id => {}
        _ => *current = is_on.then_some(table.id),
    }
    Ok(())
}

pub(super) fn use_database(session: &mut Session, name: &str) -> Result<()> {
    if !session.database.is_named(name) {
        if session.server.release().is_azure() {
            bail!(
                40508,
                "USE statement is not supported to switch between databases. Use a new connection to connect to a different database."
            );
        }
        // Both live in the connection to the database's file.
        if session.holds_snapshot() || session.has_ddl_aside() || !session.temporaries.is_empty() {
            unsupported!("leaving a database during a transaction or with temporary tables");
        }
        let connection = &session.ticket.connection;
        session.database = session
            .server
            .enter(name, &session.account()?, connection)?;
        session.store = Rc::new(Store::open(
            &session.database.path,
            connection.killed.clone(),
        )?);
    }
    login::announce(&mut session.reply, &session.database);
    Ok(())
}
