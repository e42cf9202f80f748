//! A cursor over a request's bytes.
//!
//! Invariant: a request that ends too soon is an error, never a panic.

use crate::error::{Result, SqlError};
use crate::types::text;

pub struct Reader<'a>(pub &'a [u8]);

pub fn malformed() -> SqlError {
    error!(
        4002,
        "The incoming tabular data stream (TDS) protocol stream is incorrect."
    )
}

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    /// A little-endian unsigned number of up to eight bytes.
    pub fn number(&mut self, width: usize) -> Result<u64> {
        Ok(self
            .bytes(width)?
            .iter()
            .rev()
            .fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.number(1)? as u8)
    }

    pub fn u16(&mut self) -> Result<u16> {
        Ok(self.number(2)? as u16)
    }

    pub fn text(&mut self, units: usize) -> Result<String> {
        Ok(text::from_utf16le(self.bytes(units * 2)?))
    }

    /// Text after a one-byte count of its characters.
    pub fn short_text(&mut self) -> Result<String> {
        let units = self.u8()?;
        self.text(units.into())
    }
}
