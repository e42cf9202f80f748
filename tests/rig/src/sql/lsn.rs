//! A log sequence number, as SQL Server's CDC functions give it.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub [u8; 10]);

impl Lsn {
    /// As a T-SQL binary constant.
    pub fn literal(self) -> String {
        crate::text::bytes(&self.0)
    }

    pub(super) fn from_cell(cell: &Value) -> Option<Self> {
        cell.as_str().map(|text| text.parse().expect("an LSN"))
    }
}

/// Accepts `0000002a:00000128:0003` and `0x0000002a000001280003`.
impl FromStr for Lsn {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim_start_matches("0x").replace(':', "")).map(Self)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = hex::encode(self.0);
        write!(f, "{}:{}:{}", &digits[..8], &digits[8..16], &digits[16..])
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
