//! The messages that clients send.
//!
//! Invariant: a message is decoded whole or refused; no part of it is skipped unread but the
//! headers and login fields that change nothing here.

use super::header;
use super::packet::Message;
use super::reader::{Reader, malformed};
use super::value_in::Described;
use crate::error::Result;
use crate::types::{Collation, Size, Type, Value, text};

/// FEDAUTH, among the features that extend a login.
pub const TOKEN_FEATURE: u8 = 2;

pub struct Login {
    pub packet_size: usize,
    pub user: String,
    pub password: String,
    pub application: String,
    pub server: String,
    pub database: String,
    pub is_read_only: bool,
    pub token: Option<String>,
}

pub enum Request {
    Batch(String),
    Calls(Vec<Call>),
    Transaction(TransactionRequest),
    Bulk(BulkRows),
    Attention,
}

pub struct BulkRows {
    pub types: Vec<Type>,
    pub rows: Vec<Vec<Value>>,
}

pub struct Call {
    pub procedure: String,
    pub arguments: Vec<Argument>,
}

#[derive(Clone)]
pub struct Argument {
    /// With its `@`; empty if the argument is positional.
    pub name: String,
    pub ty: Type,
    pub value: Value,
    pub is_output: bool,
}

pub struct TransactionRequest {
    /// Whether the running transaction commits or rolls back, if it ends.
    pub commits: Option<bool>,
    /// The isolation level of the transaction that then begins; 0 keeps the level.
    pub begins: Option<u8>,
}

impl Login {
    pub fn decode(body: &[u8]) -> Result<Self> {
        let at = |offset: usize| body.get(offset..).map(Reader).ok_or_else(malformed);
        let field = |offset| {
            let mut pointer = at(offset)?;
            at(pointer.u16()?.into())?.bytes(usize::from(pointer.u16()?) * 2)
        };
        let password: Vec<u8> = field(44)?
            .iter()
            .map(|byte| (byte ^ 0xA5).rotate_left(4))
            .collect();
        let mut extension = at(56)?;
        let (pointer, length) = (extension.u16()?, extension.u16()?);
        let is_extended = at(27)?.u8()? & 0x10 != 0 && length >= 4;
        let features = match is_extended {
            true => at(pointer.into())?.number(4)? as usize,
            false => 0,
        };
        Ok(Self {
            packet_size: match at(8)?.number(4)? {
                0 => header::DEFAULT_SIZE,
                asked => asked.clamp(512, 32_767) as usize,
            },
            user: text::from_utf16le(field(40)?),
            password: text::from_utf16le(&password),
            application: text::from_utf16le(field(48)?),
            database: text::from_utf16le(field(68)?),
            server: text::from_utf16le(field(52)?),
            is_read_only: at(26)?.u8()? & 0x20 != 0,
            token: match features {
                0 => None,
                offset => find_token(at(offset)?)?,
            },
        })
    }
}

fn find_token(mut features: Reader) -> Result<Option<String>> {
    const GIVEN_BY_CLIENT: u8 = 1;
    loop {
        let id = features.u8()?;
        if id == 0xFF {
            return Ok(None);
        }
        let length = features.number(4)? as usize;
        let mut data = Reader(features.bytes(length)?);
        if id == TOKEN_FEATURE {
            if data.u8()? >> 1 != GIVEN_BY_CLIENT {
                unsupported!("a login that asks the server where to get a token");
            }
            let length = data.number(4)? as usize;
            return Ok(Some(text::from_utf16le(data.bytes(length)?)));
        }
    }
}

impl Request {
    /// `collation` is the database's, for parameters that name none.
    pub fn decode(message: &Message, collation: Collation) -> Result<Self> {
        if message.kind == header::ATTENTION {
            return Ok(Self::Attention);
        }
        let mut input = Reader(&message.body);
        if message.kind == header::BULK_LOAD {
            return bulk_rows(&mut input, collation).map(Self::Bulk);
        }
        let headers = input.number(4)? as usize;
        input.bytes(headers.checked_sub(4).ok_or_else(malformed)?)?;
        match message.kind {
            header::SQL_BATCH => Ok(Self::Batch(text::from_utf16le(input.0))),
            header::RPC => {
                let mut calls = Vec::new();
                while !input.0.is_empty() {
                    calls.push(call(&mut input, collation)?);
                }
                Ok(Self::Calls(calls))
            }
            header::TRANSACTION_MANAGER => transaction(&mut input).map(Self::Transaction),
            kind => unsupported!("TDS messages of type {kind}"),
        }
    }
}

fn call(input: &mut Reader, collation: Collation) -> Result<Call> {
    const NEXT_CALL: u8 = 0xFF;
    let procedure = match input.u16()? {
        0xFFFF => match input.u16()? {
            10 => "sp_executesql".into(),
            12 => "sp_execute".into(),
            13 => "sp_prepexec".into(),
            15 => "sp_unprepare".into(),
            id => unsupported!("the procedure with id {id}"),
        },
        units => input.text(units.into())?,
    };
    let _options = input.u16()?;
    let mut arguments = Vec::new();
    while input.0.first().is_some_and(|&byte| byte != NEXT_CALL) {
        let name = input.short_text()?;
        let is_output = input.u8()? & 1 != 0;
        let described = Described::read(input, collation)?;
        let (value, ty) = (described.value(input)?, described.ty);
        arguments.push(Argument {
            name,
            ty,
            value,
            is_output,
        });
    }
    input.0.split_off_first();
    Ok(Call {
        procedure,
        arguments,
    })
}

/// The tokens of a result, sent the other way.
fn bulk_rows(input: &mut Reader, collation: Collation) -> Result<BulkRows> {
    const COLUMNS: u8 = 0x81;
    const ROW: u8 = 0xD1;
    const DONE: u8 = 0xFD;
    if input.u8()? != COLUMNS {
        return Err(malformed());
    }
    let mut columns = Vec::new();
    for _ in 0..input.u16()? {
        let _user_type_and_flags = input.bytes(6)?;
        let column = Described::read(input, collation)?;
        if column.ty.size() == Some(Size::Legacy) {
            unsupported!("a bulk load of {}", column.ty.name());
        }
        let _name = input.short_text()?;
        columns.push(column);
    }
    let (types, mut rows) = (columns.iter().map(|column| column.ty).collect(), Vec::new());
    loop {
        match input.0.split_off_first() {
            Some(&ROW) => rows.push(
                columns
                    .iter()
                    .map(|column| column.value(input))
                    .collect::<Result<_>>()?,
            ),
            Some(&DONE) | None => return Ok(BulkRows { types, rows }),
            Some(_) => return Err(malformed()),
        }
    }
}

fn transaction(input: &mut Reader) -> Result<TransactionRequest> {
    match input.u16()? {
        5 => Ok(TransactionRequest {
            commits: None,
            begins: Some(input.u8()?),
        }),
        kind @ (7 | 8) => {
            let _name = input.short_text()?;
            let begins = if input.u8()? & 1 != 0 {
                Some(input.u8()?)
            } else {
                None
            };
            Ok(TransactionRequest {
                commits: Some(kind == 7),
                begins,
            })
        }
        kind => unsupported!("transaction manager request {kind}"),
    }
}
