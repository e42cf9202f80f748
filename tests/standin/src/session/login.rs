//! PRELOGIN and LOGIN7.

use std::sync::Arc;

use super::strikes;
use crate::context::State;
use crate::error::{Result, SqlError};
use crate::server::connections::Connection;
use crate::server::{MASTER, Server};
use crate::storage::{Database, Store};
use crate::tds::packet::{LOGIN7, PRELOGIN};
use crate::tds::request::Login;
use crate::tds::token::{Change, Ended, Reply};

pub struct Admitted {
    pub database: Arc<Database>,
    pub store: Store,
    pub state: State,
}

fn refusal(login: &Login) -> SqlError {
    error!(18456, "Login failed for user '{}'.", login.user)
}

pub fn admit(server: &Server, reply: &mut Reply, connection: &Connection) -> Result<Admitted> {
    let mut message = reply.wire.receive()?;
    if message.kind == PRELOGIN {
        reply.prelogin()?;
        message = reply.wire.receive()?;
    }
    if message.kind != LOGIN7 {
        return Err(SqlError::disconnected());
    }
    let login = Login::decode(&message.body)?;
    let outcome = check(server, reply, connection, &login);
    match &outcome {
        Ok(admitted) => {
            announce(reply, &admitted.database);
            reply.change(Change::Language("us_english"));
            reply.login_ack();
            reply.change(Change::PacketSize(login.packet_size));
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
    reply: &mut Reply,
    connection: &Connection,
    login: &Login,
) -> Result<Admitted> {
    strikes::strike(&server.faults.on_login(), reply)?;
    let account = server
        .account(&login.user)
        .filter(|account| account.password == login.password);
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
