//! The tokens of a reply.
//!
//! Invariant: a reply's last token is a DONE or DONEPROC, and it alone lacks the "more" flag. So
//! each DONE is held back until it is known whether anything follows.

use std::io;

use super::Field;
use super::packet::Wire;
use super::request::TOKEN_FEATURE;
use super::value_out::{Framing, put_long_text, put_short_text, put_type_info, put_value};
use crate::error::SqlError;
use crate::types::{Collation, Payload, Type, Value};

const MORE: u16 = 0x01;
const FAILED: u16 = 0x02;
const HAS_COUNT: u16 = 0x10;
const ATTENTION: u16 = 0x20;
/// 17.0.1000: SQL Server 2025.
pub const VERSION: [u8; 4] = [17, 0, 0x03, 0xE8];

/// What a DONE token ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ended {
    Statement = 0xFD,
    Procedure = 0xFE,
    StatementInProcedure = 0xFF,
}

/// The statement kind in a DONE token; drivers take row counts only from DML.
#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Other = 0,
    Select = 0xC1,
    Insert = 0xC3,
    Delete = 0xC4,
    Update = 0xC5,
    Execute = 0xE0,
    Merge = 0x117,
}

pub enum Change<'a> {
    Database(&'a str),
    Language(&'a str),
    PacketSize(usize),
    Collation(Collation),
    Began(u64),
    Committed(u64),
    RolledBack(u64),
    Reset,
    Route(&'a str, u16),
}

struct Done {
    ended: Ended,
    status: u16,
    command: Command,
    rows: u64,
}

/// The type and framing of each column of the result being sent.
pub struct Layout(Vec<(Type, Framing)>);

pub struct Reply {
    pub wire: Wire,
    held: Option<Done>,
}

impl Reply {
    pub fn new(wire: Wire) -> Self {
        Self { wire, held: None }
    }

    fn start(&mut self, token: u8) -> &mut Vec<u8> {
        self.release_done(MORE);
        self.wire.pending.push(token);
        &mut self.wire.pending
    }

    fn sized(&mut self, token: u8, body: &[u8]) {
        let out = self.start(token);
        out.extend((body.len() as u16).to_le_bytes());
        out.extend(body);
    }

    fn release_done(&mut self, more: u16) {
        if let Some(done) = self.held.take() {
            let out = &mut self.wire.pending;
            out.push(done.ended as u8);
            out.extend((done.status | more).to_le_bytes());
            out.extend((done.command as u16).to_le_bytes());
            out.extend(done.rows.to_le_bytes());
        }
    }

    pub fn login_ack(&mut self) {
        let mut body = vec![1, 0x74, 0, 0, 4];
        put_short_text(&mut body, "Microsoft SQL Server");
        body.extend(VERSION);
        self.sized(0xAD, &body);
    }

    /// FEATUREEXTACK, for the one feature that is known here.
    pub fn token_ack(&mut self) {
        self.start(0xAE).extend([TOKEN_FEATURE, 0, 0, 0, 0, 0xFF]);
    }

    pub fn change(&mut self, change: Change) {
        let texts = |kind, new: &str, old: &str| {
            let mut body = vec![kind];
            put_short_text(&mut body, new);
            put_short_text(&mut body, old);
            body
        };
        let bytes = |kind, new: &[u8], old: &[u8]| {
            [&[kind, new.len() as u8], new, &[old.len() as u8], old].concat()
        };
        let body = match change {
            Change::Database(name) => texts(1, name, "master"),
            Change::Language(name) => texts(2, name, ""),
            Change::PacketSize(size) => texts(4, &size.to_string(), "4096"),
            Change::Collation(collation) => bytes(7, &collation.wire(), &[]),
            Change::Began(id) => bytes(8, &id.to_le_bytes(), &[]),
            Change::Committed(id) => bytes(9, &[], &id.to_le_bytes()),
            Change::RolledBack(id) => bytes(10, &[], &id.to_le_bytes()),
            Change::Reset => bytes(18, &[], &[]),
            Change::Route(server, port) => {
                let mut route = [&[0][..], &port.to_le_bytes()].concat();
                put_long_text(&mut route, server);
                let length = (route.len() as u16).to_le_bytes();
                [&[20][..], &length, &route, &[0, 0]].concat()
            }
        };
        self.sized(0xE3, &body);
    }

    /// An ERROR token, or an INFO token below class 11.
    pub fn message(&mut self, message: &SqlError) {
        let mut body = message.number.to_le_bytes().to_vec();
        body.extend([message.state, message.class]);
        put_long_text(
            &mut body,
            &message.message.chars().take(2047).collect::<String>(),
        );
        put_short_text(&mut body, "standin");
        put_short_text(&mut body, "");
        body.extend(1_u32.to_le_bytes());
        self.sized(if message.class > 10 { 0xAA } else { 0xAB }, &body);
    }

    pub fn columns(&mut self, fields: &[Field]) -> Layout {
        let out = self.start(0x81);
        out.extend((fields.len() as u16).to_le_bytes());
        let describe = |field: &Field| {
            let user_type: u32 = if field.ty == Type::RowVersion { 80 } else { 0 };
            out.extend(user_type.to_le_bytes());
            out.extend([u8::from(field.nullable) | field.origin as u8, 0]);
            let framing = put_type_info(out, field.ty, field.nullable);
            if let Framing::TextPointer = framing {
                out.push(1);
                put_long_text(out, "table");
            }
            put_short_text(out, &field.name);
            (field.ty, framing)
        };
        Layout(fields.iter().map(describe).collect())
    }

    /// A ROW token, or an NBCROW where its bitmap is shorter than the NULLs that it saves.
    pub fn row(&mut self, layout: &Layout, values: &[Value]) {
        let bitmap = values.len().div_ceil(8);
        let compressed = values.iter().filter(|value| value.is_null()).count() > bitmap;
        let out = self.start(if compressed { 0xD2 } else { 0xD1 });
        let start = out.len();
        if compressed {
            out.resize(start + bitmap, 0);
        }
        for (at, (value, &(ty, framing))) in values.iter().zip(&layout.0).enumerate() {
            if compressed && value.is_null() {
                out[start + at / 8] |= 1 << (at % 8);
            } else {
                put_value(out, value, ty, framing);
            }
        }
    }

    pub fn return_status(&mut self, status: i32) {
        self.start(0x79).extend(status.to_le_bytes());
    }

    pub fn return_value(&mut self, ordinal: usize, name: &str, ty: Type, value: &Value) {
        let out = self.start(0xAC);
        out.extend((ordinal as u16).to_le_bytes());
        put_short_text(out, name);
        out.extend([1, 0, 0, 0, 0, 1, 0]);
        let framing = put_type_info(out, ty, true);
        put_value(out, value, ty, framing);
    }

    fn hold(&mut self, done: Done) {
        self.release_done(MORE);
        self.held = Some(done);
    }

    pub fn done(&mut self, ended: Ended, command: Command, rows: Option<u64>) {
        let status = if rows.is_some() { HAS_COUNT } else { 0 };
        self.hold(Done {
            ended,
            status,
            command,
            rows: rows.unwrap_or(0),
        });
    }

    pub fn failed(&mut self, ended: Ended, error: &SqlError) {
        self.message(error);
        self.hold(Done {
            ended,
            status: FAILED,
            command: Command::Other,
            rows: 0,
        });
    }

    /// Ends a procedure whose error has been sent.
    pub fn fail_procedure(&mut self) {
        self.hold(Done {
            ended: Ended::Procedure,
            status: FAILED,
            command: Command::Execute,
            rows: 0,
        });
    }

    pub fn acknowledge_attention(&mut self) {
        self.hold(Done {
            ended: Ended::Statement,
            status: ATTENTION,
            command: Command::Other,
            rows: 0,
        });
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if self
            .held
            .as_ref()
            .is_none_or(|done| done.ended == Ended::StatementInProcedure)
        {
            self.done(Ended::Statement, Command::Other, None);
        }
        self.release_done(0);
        self.wire.end_reply()
    }
}
