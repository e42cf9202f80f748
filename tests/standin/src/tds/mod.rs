//! TDS 7.4 and 8, as far as a server needs it.
//!
//! Invariant: nothing here knows SQL. Requests become values, and values become tokens.

pub mod header;
pub mod packet;
pub mod prelogin;
mod reader;
pub mod request;
pub mod token;
pub mod transport;
mod value_in;
mod value_out;

/// The type bytes of TYPE_INFO.
mod code {
    pub const NULL: u8 = 0x1F;
    pub const IMAGE: u8 = 0x22;
    pub const TEXT: u8 = 0x23;
    pub const GUID: u8 = 0x24;
    pub const INTN: u8 = 0x26;
    pub const DATE: u8 = 0x28;
    pub const TIME: u8 = 0x29;
    pub const DATETIME2: u8 = 0x2A;
    pub const DATETIMEOFFSET: u8 = 0x2B;
    pub const NTEXT: u8 = 0x63;
    pub const BITN: u8 = 0x68;
    pub const DECIMAL: u8 = 0x6A;
    pub const NUMERIC: u8 = 0x6C;
    pub const FLOATN: u8 = 0x6D;
    pub const MONEYN: u8 = 0x6E;
    pub const DATETIMEN: u8 = 0x6F;
    pub const VARBINARY: u8 = 0xA5;
    pub const VARCHAR: u8 = 0xA7;
    pub const BINARY: u8 = 0xAD;
    pub const CHAR: u8 = 0xAF;
    pub const NVARCHAR: u8 = 0xE7;
    pub const NCHAR: u8 = 0xEF;
    pub const XML: u8 = 0xF1;
}

use crate::types::Type;

/// The types with a fixed-length form, whose byte is their system type id, and the byte of their
/// nullable form.
const FIXED_TYPES: [(Type, u8); 11] = [
    (Type::Bit, code::BITN),
    (Type::TinyInt, code::INTN),
    (Type::SmallInt, code::INTN),
    (Type::Int, code::INTN),
    (Type::BigInt, code::INTN),
    (Type::Real, code::FLOATN),
    (Type::Float, code::FLOATN),
    (Type::SmallMoney, code::MONEYN),
    (Type::Money, code::MONEYN),
    (Type::SmallDateTime, code::DATETIMEN),
    (Type::DateTime, code::DATETIMEN),
];

/// bit is the one fixed-length type whose byte is not its system type id.
fn fixed_code(ty: Type) -> u8 {
    if ty == Type::Bit {
        0x32
    } else {
        ty.facts().system_id as u8
    }
}

/// A column of a result.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    pub origin: Origin,
}

/// Where a column's values come from, as its flags. Bulk loads leave out all but plain columns.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    RowVersion = 0x00,
    Plain = 0x08,
    Identity = 0x10,
    Computed = 0x20,
}
