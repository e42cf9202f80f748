//! Places in a table's history.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Feed, Result};

/// A log sequence number: ten big-endian bytes, ordered as bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub [u8; 10]);

impl Lsn {
    pub const ZERO: Self = Self([0; 10]);
    const MAX: u128 = (1 << 80) - 1;

    /// The adjacent value above, as `sys.fn_cdc_increment_lsn` gives it.
    #[must_use]
    pub fn next(self) -> Self {
        Self::from_number((self.number() + 1).min(Self::MAX))
    }

    #[must_use]
    pub fn previous(self) -> Self {
        Self::from_number(self.number().saturating_sub(1))
    }

    /// The usual text form, `0000025b:000001bc:0003`, without an allocation.
    pub fn text(self) -> [u8; 22] {
        let mut text = [b':'; 22];
        write_hex(&self.0[..4], &mut text[..8]);
        write_hex(&self.0[4..8], &mut text[9..17]);
        write_hex(&self.0[8..], &mut text[18..]);
        text
    }

    fn number(self) -> u128 {
        self.0.iter().fold(0, |n, byte| n << 8 | u128::from(*byte))
    }

    fn from_number(number: u128) -> Self {
        let bytes = number.to_be_bytes();
        Self(std::array::from_fn(|i| bytes[6 + i]))
    }
}

fn write_hex(bytes: &[u8], text: &mut [u8]) {
    hex::encode_to_slice(bytes, text).expect("callers give two digits a byte");
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.text()))
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads the colon form, and the `0x` form that SQL Server's tools print.
impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = match lower.split(':').collect::<Vec<_>>()[..] {
            [file, block, record] if [file.len(), block.len()] == [8, 8] => {
                [file, block, record].concat()
            }
            _ => lower.strip_prefix("0x").unwrap_or(&lower).to_owned(),
        };
        let mut bytes = [0; 10];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| {
            Error::config(format!(
                "`{text}` is not an LSN; write 0000025b:000001bc:0003 or 0x0000025B000001BC0003"
            ))
        })?;
        Ok(Self(bytes))
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// A commit in a table's feed. Only points of one feed are ever compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    Lsn(Lsn),
    Version(i64),
}

impl Point {
    pub fn feed(self) -> Feed {
        match self {
            Self::Lsn(_) => Feed::Cdc,
            Self::Version(_) => Feed::Tracking,
        }
    }

    #[must_use]
    pub fn next(self) -> Self {
        match self {
            Self::Lsn(lsn) => Self::Lsn(lsn.next()),
            Self::Version(version) => Self::Version(version.saturating_add(1)),
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lsn(lsn) => write!(f, "{lsn}"),
            Self::Version(version) => write!(f, "version {version}"),
        }
    }
}

/// The order in which one key's events must be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub epoch: u32,
    pub point: Point,
    /// The event's number among the table's events of one commit.
    pub ordinal: u64,
}

impl Position {
    const LAST_ORDINAL: u64 = (1 << 48) - 1;

    /// Sorts after every change at `point`. The rows of an initial load take this position.
    pub fn after(epoch: u32, point: Point) -> Self {
        Self {
            epoch,
            point,
            ordinal: Self::LAST_ORDINAL,
        }
    }

    /// Fixed-width hex that sorts as the position does.
    pub fn text(self) -> [u8; 42] {
        let point = match self.point {
            Point::Lsn(lsn) => lsn,
            Point::Version(version) => Lsn::from_number(version.max(0).unsigned_abs().into()),
        };
        let mut text = [b'-'; 42];
        write_hex(&self.epoch.to_be_bytes(), &mut text[..8]);
        write_hex(&point.0, &mut text[9..29]);
        write_hex(&self.ordinal.to_be_bytes()[2..], &mut text[30..]);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lsn(text: &str) -> Lsn {
        text.parse().unwrap()
    }

    #[test]
    fn every_byte_value_survives_saving() {
        for byte in 0..=u8::MAX {
            let saved = Lsn(std::array::from_fn(|i| byte.wrapping_add(i as u8 * 27)));
            let json = serde_json::to_string(&saved).unwrap();
            assert_eq!(serde_json::from_str::<Lsn>(&json).unwrap(), saved);
        }
    }

    #[test]
    fn both_notations_are_read_and_short_ones_refused() {
        assert_eq!(lsn("0x0000025B000001BC0003"), lsn("0000025b:000001bc:0003"));
        for text in [
            "",
            "0x25B",
            "25b:1bc:3",
            "0000025b:000001bc:000g",
            "0000025b:000001bc:é03",
        ] {
            assert!(text.parse::<Lsn>().is_err(), "{text}");
        }
    }

    #[test]
    fn stepping_carries_across_fields() {
        let (below, above) = (lsn("00000001:ffffffff:ffff"), lsn("00000002:00000000:0000"));
        assert_eq!(below.next(), above);
        assert_eq!(above.previous(), below);
    }

    #[test]
    fn position_text_sorts_as_positions_do() {
        let at = |epoch, version, ordinal| Position {
            epoch,
            point: Point::Version(version),
            ordinal,
        };
        let ordered = [
            at(1, 9, 0),
            at(1, 9, 16),
            Position::after(1, Point::Version(9)),
            at(1, 16, 0),
            at(2, 0, 0),
        ];
        assert!(ordered.map(Position::text).is_sorted_by(|a, b| a < b));
        assert_eq!(
            &ordered[1].text(),
            b"00000001-00000000000000000009-000000000010"
        );
    }
}
