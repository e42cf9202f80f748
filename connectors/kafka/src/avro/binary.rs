//! Avro's binary encoding of primitives.

/// The branches of a `["null", T]` union.
pub const NULL: u8 = 0;
pub const PRESENT: u8 = 2;

/// `int` and `long` alike: zig-zag, then seven bits a byte.
pub fn long(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// `bytes` and `string` alike.
pub fn bytes(out: &mut Vec<u8>, value: &[u8]) {
    long(out, value.len() as i64);
    out.extend_from_slice(value);
}

/// The shortest two's complement, so that equal keys have equal bytes.
pub fn decimal(out: &mut Vec<u8>, unscaled: i128) {
    let sign_bits = if unscaled < 0 {
        unscaled.leading_ones()
    } else {
        unscaled.leading_zeros()
    };
    bytes(out, &unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
}

pub fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    match value {
        None => out.push(NULL),
        Some(value) => {
            out.push(PRESENT);
            write(out, value);
        }
    }
}

pub fn strings<'a>(out: &mut Vec<u8>, items: impl Iterator<Item = &'a str> + Clone) {
    let count = items.clone().count();
    if count > 0 {
        long(out, count as i64);
        items.for_each(|item| bytes(out, item.as_bytes()));
    }
    long(out, 0);
}
