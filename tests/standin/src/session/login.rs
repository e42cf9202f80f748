//! PRELOGIN and LOGIN7.

use std::sync::Arc;

use super::strikes;
use crate::access::{Access, Arrival};
use crate::context::State;
use crate::error::{Result, SqlError};
use crate::server::connections::Connection;
use crate::server::{MASTER, Server};
use crate::storage::{Database, Store};
use crate::tds::header::{LOGIN7, PRELOGIN};
use crate::tds::packet::Wire;
use crate::tds::prelogin::Prelogin;
use crate::tds::request::Login;
use crate::tds::token::{Change, Ended, Reply};
use crate::tds::transport::Encryption;

pub struct Admitted {
    pub database: Arc<Database>,
    pub store: Store,
    pub state: State,
}

fn refusal(login: &Login) -> SqlError {
    let user = match login.token {
        Some(_) => "<token-identified principal>",
        None => &login.user,
    };
    error!(18456, "Login failed for user '{user}'.")
}

/// Everything up to the LOGIN7 message.
fn greet(access: &Access, wire: &mut Wire) -> Result<(Login, Encryption)> {
    let mut encryption = Encryption::None;
    match (wire.transport.opens_with_tls()?, &access.certificate) {
        (true, Some(certificate)) => {
            encryption = Encryption::Strict;
            wire.transport.encrypt(certificate, encryption)?;
        }
        (false, _) if !access.strict_only => {}
        _ => return Err(SqlError::disconnected()),
    }
    let mut message = wire.receive()?;
    if message.kind == PRELOGIN {
        let prelogin = Prelogin::decode(&message.body)?;
        let is_due = encryption == Encryption::None && prelogin.can_encrypt();
        let certificate = access.certificate.as_ref().filter(|_| is_due);
        wire.pending = prelogin.answer(certificate.is_some(), access.tokens.is_some());
        wire.end_reply()?;
        if let Some(certificate) = certificate {
            encryption = Encryption::Negotiated;
            wire.transport.encrypt(certificate, encryption)?;
        }
        message = wire.receive()?;
    }
    if message.kind != LOGIN7 {
        return Err(SqlError::disconnected());
    }
    Ok((Login::decode(&message.body)?, encryption))
}

pub fn admit(server: &Server, reply: &mut Reply, connection: &Connection) -> Result<Admitted> {
    let access = server.access.lock().clone();
    let (login, encryption) = greet(&access, &mut reply.wire)?;
    server.arrivals.lock().push(Arrival {
        application: login.application.clone(),
        server: login.server.clone(),
        encryption,
        is_read_only: login.is_read_only,
        token: login.token.clone(),
    });
    let outcome = check(server, &access, reply, connection, &login);
    match &outcome {
        Ok(admitted) => {
            reply.wire.watcher = server.activity.watch(&login.application);
            announce(reply, &admitted.database);
            reply.change(Change::Language("us_english"));
            reply.login_ack();
            if login.token.is_some() {
                reply.token_ack();
            }
            reply.change(Change::PacketSize(login.packet_size));
            if let Some(to) = &access.redirect
                && (login.is_read_only || !to.only_if_read_only)
            {
                reply.change(Change::Route(&to.server, to.port));
                reply.finish()?;
                return Err(SqlError::disconnected());
            }
        }
        Err(error) if error.is_reportable() => {
            if error.number == 4060 {
                reply.message(error);
                reply.failed(Ended::Statement, &refusal(&login));
            } else {
                reply.failed(Ended::Statement, error);
            }
        }
        Err(_) => return outcome,
    }
    reply.finish()?;
    reply.wire.packet_size = login.packet_size;
    outcome
}

fn check(
    server: &Server,
    access: &Access,
    reply: &mut Reply,
    connection: &Connection,
    login: &Login,
) -> Result<Admitted> {
    strikes::strike(&server.faults.on_login(), reply)?;
    let account = match &login.token {
        Some(token) => access
            .tokens
            .as_ref()
            .and_then(|judge| server.account(&judge(token)?)),
        None => server
            .account(&login.user)
            .filter(|account| account.password == login.password),
    };
    let account = account.ok_or_else(|| refusal(login))?;
    let name = if login.database.is_empty() {
        MASTER
    } else {
        &login.database
    };
    let database = server.enter(name, &account, connection);
    let database = database.map_err(|_| {
        error!(
            4060,
            "Cannot open database \"{name}\" requested by the login. The login failed."
        )
    })?;
    let store = Store::open(&database.path, connection.killed.clone())?;
    let state = State {
        spid: connection.spid,
        login: account.name,
        application: login.application.clone(),
        ..State::default()
    };
    Ok(Admitted {
        database,
        store,
        state,
    })
}

pub fn announce(reply: &mut Reply, database: &Database) {
    reply.change(Change::Database(&database.name));
    reply.message(&SqlError {
        class: 0,
        ..error!(5701, "Changed database context to '{}'.", database.name)
    });
    reply.change(Change::Collation(database.catalog().collation));
}
