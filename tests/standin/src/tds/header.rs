//! The constants of a packet's header: its kind, its status bits and its size.

pub const SQL_BATCH: u8 = 1;
pub const RPC: u8 = 3;
pub const ATTENTION: u8 = 6;
pub const BULK_LOAD: u8 = 7;
pub const TRANSACTION_MANAGER: u8 = 14;
pub const LOGIN7: u8 = 16;
pub const PRELOGIN: u8 = 18;
pub const REPLY: u8 = 4;

pub const HEADER: usize = 8;
pub const END_OF_MESSAGE: u8 = 0x01;
pub const IGNORE: u8 = 0x02;
pub const RESET_CONNECTION: u8 = 0x08;
pub const DEFAULT_SIZE: usize = 4096;
