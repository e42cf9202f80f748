//! Where planted faults take effect.

use std::sync::Arc;

use super::state::Session;
use super::waits::watch_client;
use crate::compile::Compiler;
use crate::error::{Result, SqlError};
use crate::faults::{Action, ObjectPath, Planted};
use crate::tds::token::Reply;

/// Lets each fault that has a strike left take it. True if one held the connection.
pub fn strike<'a>(
    faults: impl IntoIterator<Item = &'a Arc<Planted>>,
    reply: &mut Reply,
) -> Result<bool> {
    let mut was_held = false;
    for fault in faults {
        match fault.strike() {
            None => {}
            Some(Action::Error(number)) => return Err(SqlError::staged(number)),
            Some(Action::Close) => {
                reply.wire.send_short_packet()?;
                return Err(SqlError::disconnected());
            }
            Some(Action::Hold) => {
                reply.wire.send_short_packet()?;
                while !fault.poll_release() {
                    watch_client(reply)?;
                }
                was_held = true;
            }
        }
    }
    Ok(was_held)
}

/// The faults that come before a statement has looked at anything. To learn what it would
/// touch, the statement is compiled once and thrown away, before any lock is taken.
pub(super) fn strike_before<T>(
    session: &mut Session,
    compile: impl Fn(&mut Compiler) -> Result<T>,
) -> Result<()> {
    if !session.server.faults.any_armed() {
        return Ok(());
    }
    let mut compiler = Compiler::new(session.context()?, &session.state, &session.store);
    // The real compilation reports any error.
    let _ = compile(&mut compiler);
    let footprint = compiler.footprint;
    strike_on(session, &footprint.reads, &footprint.writes)
}

pub(super) fn strike_on(
    session: &mut Session,
    reads: &[ObjectPath],
    writes: &[ObjectPath],
) -> Result<()> {
    let faults = session
        .server
        .faults
        .on_statement(reads, writes, &session.state.application);
    strike(
        faults
            .iter()
            .filter(|planted| planted.fault.after_rows.is_none()),
        &mut session.reply,
    )
    .map(drop)
}
