//! uniqueidentifier, stored with its bytes in the order in which the server compares them.

use super::Value;

/// The wire byte at each stored position.
const SIGNIFICANCE: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3];
/// The wire byte at each position of the text form.
const SPELLING: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];

pub fn random() -> Value {
    let mut wire: [u8; 16] = rand::random();
    wire[7] = wire[7] & 0x0F | 0x40;
    wire[8] = wire[8] & 0x3F | 0x80;
    from_wire(&wire)
}

pub fn from_wire(wire: &[u8]) -> Value {
    Value::Blob(
        SIGNIFICANCE
            .map(|at| wire.get(at).copied().unwrap_or(0))
            .into(),
    )
}

pub fn to_wire(stored: &[u8]) -> [u8; 16] {
    scatter(stored, SIGNIFICANCE)
}

pub fn format(stored: &[u8]) -> String {
    let wire = to_wire(stored);
    let mut text = hex::encode_upper(SPELLING.map(|at| wire[at]));
    for at in [8, 13, 18, 23] {
        text.insert(at, '-');
    }
    text
}

pub fn parse(text: &str) -> Option<Value> {
    let text = text.strip_prefix('{').unwrap_or(text).get(..36)?;
    if !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    Some(from_wire(&scatter(
        &hex::decode(text.replace('-', "")).ok()?,
        SPELLING,
    )))
}

fn scatter(bytes: &[u8], places: [usize; 16]) -> [u8; 16] {
    let mut wire = [0; 16];
    for (&byte, at) in bytes.iter().zip(places) {
        wire[at] = byte;
    }
    wire
}
