//! Text that a Rust string cannot hold: lone surrogates, and bytes that a code page lacks.
//!
//! Both are escaped into the top of the last private-use plane. Real characters from there are
//! kept as two escaped surrogates, so every UTF-16 string has exactly one form.

use unicode_normalization::char::decompose_canonical;

use super::CodePage;

const ESCAPED_BYTES: u32 = 0x10_F700;
const ESCAPED_SURROGATES: u32 = 0x10_F800;

fn escape(code: u32) -> char {
    char::from_u32(code).expect("escapes lie in plane 16")
}

pub(super) fn escaped_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(ESCAPED_BYTES)?).ok()
}

pub fn from_units(units: impl IntoIterator<Item = u16>) -> String {
    let surrogate = |unit: u16| escape(ESCAPED_SURROGATES + u32::from(unit - 0xD800));
    let mut text = String::new();
    for decoded in char::decode_utf16(units) {
        match decoded {
            Ok(c) if u32::from(c) < ESCAPED_BYTES => text.push(c),
            Ok(c) => text.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|&unit| surrogate(unit)),
            ),
            Err(lone) => text.push(surrogate(lone.unpaired_surrogate())),
        }
    }
    text
}

pub fn units(text: &str) -> impl Iterator<Item = u16> {
    text.chars().flat_map(|c| {
        let mut pair = [0; 2];
        let length = match u32::from(c).checked_sub(ESCAPED_SURROGATES) {
            Some(offset) => {
                pair[0] = 0xD800 + offset as u16;
                1
            }
            None => c.encode_utf16(&mut pair).len(),
        };
        pair.into_iter().take(length)
    })
}

pub fn from_utf16le(bytes: &[u8]) -> String {
    from_units(
        bytes
            .chunks(2)
            .map(|pair| u16::from_le_bytes([pair[0], *pair.get(1).unwrap_or(&0)])),
    )
}

pub fn put_utf16le(text: &str, out: &mut Vec<u8>) {
    if text.is_ascii() {
        let start = out.len();
        out.resize(start + text.len() * 2, 0);
        widen_ascii(text.as_bytes(), &mut out[start..]);
    } else {
        out.extend(units(text).flat_map(u16::to_le_bytes));
    }
}

fn widen_ascii(ascii: &[u8], wide: &mut [u8]) {
    let mut at = 0;
    while at < ascii.len() {
        wide[at * 2] = ascii[at];
        at += 1;
    }
}

/// Joins surrogate halves that concatenation has brought together.
pub fn rejoin(text: String) -> String {
    if text.as_bytes().contains(&0xF4) {
        from_units(units(&text))
    } else {
        text
    }
}

/// Encodes in a code page. What it lacks loses its accent or becomes `?`.
pub(super) fn to_code_page(text: &str, code_page: CodePage) -> Vec<u8> {
    if text.is_ascii() {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        if let Some(byte) = escaped_byte(c) {
            bytes.push(byte);
        } else if u32::from(c) >= ESCAPED_SURROGATES {
            bytes.push(b'?');
        } else if let Some(encoded) = code_page.encode(c) {
            bytes.extend(encoded);
        } else {
            let mut base = None;
            decompose_canonical(c, |part| base = base.or(Some(part)));
            let fallback = base.filter(char::is_ascii).unwrap_or('?');
            bytes.extend(std::iter::repeat_n(fallback as u8, c.len_utf16()));
        }
    }
    bytes
}

pub(super) fn from_code_page(mut bytes: &[u8], code_page: CodePage) -> String {
    let decode = |bytes| code_page.decode(bytes);
    if let Some(text) = decode(bytes) {
        return text;
    }
    let mut text = String::new();
    while !bytes.is_empty() {
        let next =
            (1..=bytes.len().min(4)).find_map(|width| Some((decode(&bytes[..width])?, width)));
        match &next {
            Some((decoded, _)) => text.push_str(decoded),
            None => text.push(escape(ESCAPED_BYTES + u32::from(bytes[0]))),
        }
        bytes = &bytes[next.map_or(1, |(_, width)| width)..];
    }
    text
}
