//! Log sequence numbers.

use super::{IntoValue, Value};

/// A log sequence number: 80 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u128);

impl Lsn {
    pub const ZERO: Lsn = Lsn(0);
    pub const FIRST: Lsn = Lsn(0x0000_002A_0000_0128_0003);

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(
            bytes
                .iter()
                .fold(0, |number, &byte| number << 8 | u128::from(byte)),
        )
    }

    /// The commit LSN of the transaction that follows this one. It is known before that
    /// transaction writes, and leaves room below for 67 million sequence values. The uneven step
    /// takes the low bytes through every value.
    pub fn next_commit(self) -> Self {
        Self(self.0 + 0x0408_0025)
    }

    /// As backup metadata spells it: five digits for the record, and ten for the block.
    pub fn to_decimal(self) -> i128 {
        let (file, block, record) = (self.0 >> 48, (self.0 >> 16) as u32, self.0 as u16);
        (file as i128 * 10_000_000_000 + i128::from(block)) * 100_000 + i128::from(record)
    }

    /// `0000002A:00000128:0003`
    pub fn to_text(self) -> String {
        format!(
            "{:08X}:{:08X}:{:04X}",
            self.0 >> 48,
            (self.0 >> 16) as u32,
            self.0 as u16
        )
    }
}

impl IntoValue for Lsn {
    fn into_value(self) -> Value {
        Value::Blob(self.0.to_be_bytes()[6..].into())
    }
}
