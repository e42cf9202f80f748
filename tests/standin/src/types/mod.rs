//! SQL Server's types, and how their values are kept in SQLite.
//!
//! A [`Value`] means nothing without its [`Type`]. Each representation is chosen so that SQLite,
//! given the type's [`Type::sqlite_collation`], orders values as SQL Server does:
//!
//! | Type | Value |
//! |---|---|
//! | integers, bit; money | integer; in units of 0.0001 |
//! | decimal | 16 bytes, big-endian, sign flipped |
//! | date and time types | see [`temporal`] |
//! | uniqueidentifier | its bytes in order of significance |
//! | character types, xml, json | text, see [`text`] |
//! | binary and CLR types | their bytes |

mod code_page;
pub mod collation;
pub mod convert;
mod data_type;
pub mod guid;
pub mod hierarchy;
mod lsn;
pub mod mask;
pub mod number;
pub mod pattern;
pub mod spatial;
pub mod temporal;
pub mod text;
mod text_type;
mod time_zone;
#[macro_use]
mod value;
pub mod variant;

pub use code_page::CodePage;
pub use collation::Collation;
pub use data_type::{INSTANT_COLLATION, Type, decimal_width, time_width};
pub use lsn::Lsn;
pub use rusqlite::types::Value;
pub use text_type::{Size, TextType};
pub use time_zone::TimeZone;
pub use value::{IntoValue, Payload};
