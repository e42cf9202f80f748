//! One connection, from its login to its last request.

mod administration;
mod bulk;
mod calls;
mod data;
mod flow;
mod login;
mod prepared;
mod results;
mod settings;
mod strikes;
mod transaction;

use std::collections::HashMap;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::context::{State, Temporaries};
use crate::error::{Reach, Result, SqlError};
use crate::server::Server;
use crate::server::connections::Ticket;
use crate::storage::{Database, Store};
use crate::syntax::ast::{BulkInsert, Statement};
use crate::tds::packet::{Interruption, Message, Wire};
use crate::tds::request::{BulkRows, Request};
use crate::tds::token::{Change, Ended, Reply};
use flow::{Run, Stop};
use prepared::Prepared;
use transaction::Transaction;

/// Fields drop in this order: the work is undone, then the lock freed, then the socket closed.
pub struct Session {
    pub store: Rc<Store>,
    transaction: Transaction,
    pub server: Arc<Server>,
    pub database: Arc<Database>,
    state: State,
    temporaries: Temporaries,
    reply: Reply,
    /// The texts of `sp_executesql`, which clients send again and again.
    parsed: HashMap<String, Rc<[Statement]>>,
    prepared: Prepared,
    /// Set during `INSERT ... EXEC`, whose results come here and not to the client.
    diverted: Option<Vec<BulkRows>>,
    /// The statement whose rows the next message carries.
    bulk: Option<BulkInsert>,
    /// How many procedures are running.
    depth: usize,
    /// How many TRY blocks are.
    tries: usize,
    shuffler: SmallRng,
    ticket: Ticket,
}

/// Returns when the connection ends. Whatever could be told to the client has been by then.
pub fn serve(server: &Arc<Server>, socket: TcpStream, ticket: Ticket) {
    let Ok(wire) = Wire::new(socket, ticket.connection.spid) else {
        return;
    };
    let mut reply = Reply::new(wire);
    let Ok(admitted) = login::admit(server, &mut reply, &ticket.connection) else {
        return;
    };
    let mut session = Session {
        store: Rc::new(admitted.store),
        transaction: Transaction::default(),
        server: server.clone(),
        database: admitted.database,
        state: admitted.state,
        temporaries: Temporaries::new(),
        reply,
        parsed: HashMap::new(),
        prepared: Prepared::default(),
        diverted: None,
        bulk: None,
        depth: 0,
        tries: 0,
        shuffler: SmallRng::seed_from_u64(ticket.connection.spid.into()),
        ticket,
    };
    while session.answer_next().is_ok() {}
}

/// Fails if the client has cancelled its request or gone.
fn watch_client(reply: &mut Reply) -> Result<()> {
    match reply.wire.interruption() {
        Some(Interruption::Attention) => Err(SqlError::cancelled()),
        Some(Interruption::Closed) => Err(SqlError::disconnected()),
        None => Ok(()),
    }
}

impl Session {
    fn answer_next(&mut self) -> Result<()> {
        let message = self.reply.wire.receive()?;
        match self.answer(&message) {
            Err(Stop::Interrupted(error)) if error.is_cancelled() => {
                self.reply.wire.receive()?;
                self.reply.acknowledge_attention();
            }
            Err(Stop::Interrupted(error)) => {
                if error.is_reportable() {
                    self.reply.failed(Ended::Statement, &error);
                    self.reply.finish()?;
                }
                return Err(error);
            }
            _ => {}
        }
        self.end_request()?;
        Ok(self.reply.finish()?)
    }

    fn answer(&mut self, message: &Message) -> Run {
        let bulk = self.bulk.take();
        if message.abandoned {
            return Ok(());
        }
        let request = self.attempt(|session| {
            if message.resets_session {
                session.reset()?;
            }
            Request::decode(message, session.database.catalog().collation)
        })?;
        match request {
            Some(Request::Attention) => {
                self.reply.acknowledge_attention();
                Ok(())
            }
            Some(Request::Bulk(rows)) => self.step(|session| {
                session.load(
                    bulk.ok_or_else(|| error!(4002, "Bulk load data came without its statement."))?,
                    rows,
                )
            }),
            Some(_) if bulk.is_some() => self.step(|_| {
                bail!(
                    4022,
                    "Bulk load data was expected but not sent. The batch will be terminated."
                )
            }),
            Some(Request::Batch(text)) => {
                self.record(&text, None);
                let Some(statements) = self.attempt(|_| crate::syntax::batch(&text))? else {
                    return Ok(());
                };
                self.run_scope(&statements, Default::default()).1
            }
            Some(Request::Calls(calls)) => calls
                .into_iter()
                .try_for_each(|call| self.answer_call(call)),
            Some(Request::Transaction(request)) => {
                self.step(|session| session.manage_transaction(&request))
            }
            None => Ok(()),
        }
    }

    fn end_request(&mut self) -> Result<()> {
        if self.state.is_doomed {
            let error = error!(
                3998,
                "Uncommittable transaction is detected at the end of the batch. The transaction is rolled back."
            );
            self.report(&error, Reach::Transaction)?;
        }
        Ok(())
    }

    /// What a connection pool asks for. As on a real server, the isolation level survives it.
    fn reset(&mut self) -> Result<()> {
        self.roll_back()?;
        self.drop_temporaries(|_| true)?;
        let isolation = self.state.options.isolation;
        self.state.options = Default::default();
        self.state.options.isolation = isolation;
        self.reply.change(Change::Reset);
        Ok(())
    }

    fn drop_temporaries(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let dropped: Vec<_> = self
            .temporaries
            .extract_if(|name, _| wanted(name))
            .collect();
        dropped
            .iter()
            .try_for_each(|(_, table)| crate::storage::layout::drop_table(&self.store, table))
    }

    fn record(&self, text: &str, parameters: Option<&str>) {
        self.server.journal.record_text(
            text,
            parameters,
            &self.state.login,
            &self.state.application,
        );
    }

    /// The kind of DONE token that ends a statement here.
    fn ended(&self) -> Ended {
        if self.depth == 0 {
            Ended::Statement
        } else {
            Ended::StatementInProcedure
        }
    }
}
