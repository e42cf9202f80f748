//! The character types, and the sizes of character and binary types.

use super::Collation;
use super::text::{
    escaped_byte, from_code_page, from_units, from_utf16le, put_utf16le, to_code_page, units,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(u16),
    Var(u16),
    Max,
    /// text, ntext and image.
    Legacy,
}

impl Size {
    pub fn limit(self) -> Option<usize> {
        match self {
            Size::Fixed(n) | Size::Var(n) => Some(n.into()),
            Size::Max | Size::Legacy => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextType {
    pub unicode: bool,
    pub size: Size,
    pub collation: Collation,
}

impl TextType {
    /// The bytes that the server stores and sends.
    pub fn encode(self, text: &str) -> Vec<u8> {
        if !self.unicode {
            return to_code_page(text, self.collation.code_page());
        }
        let mut bytes = Vec::new();
        put_utf16le(text, &mut bytes);
        bytes
    }

    pub fn decode(self, bytes: &[u8]) -> String {
        if self.unicode {
            from_utf16le(bytes)
        } else {
            from_code_page(bytes, self.collation.code_page())
        }
    }

    /// What is left of `text` once it is stored in this type's character set.
    pub fn admit(self, text: String) -> String {
        if text.is_ascii() {
            text
        } else if self.unicode {
            text.chars()
                .map(|c| if escaped_byte(c).is_some() { '?' } else { c })
                .collect()
        } else {
            self.decode(&self.encode(&text))
        }
    }

    /// The length in the units that the type's size counts: UTF-16 units or bytes.
    pub fn length(self, text: &str) -> usize {
        match (text.is_ascii(), self.unicode) {
            (true, _) => text.len(),
            (false, true) => units(text).count(),
            (false, false) => self.encode(text).len(),
        }
    }

    /// `text`, cut to this type's size.
    pub fn clip(self, text: String) -> String {
        match self.size.limit() {
            Some(room) if self.length(&text) > room => self.cut(&text, room),
            _ => text,
        }
    }

    /// The longest start of `text` that fits. Unicode types will cut a surrogate pair.
    pub fn cut(self, text: &str, length: usize) -> String {
        if self.unicode {
            return from_units(units(text).take(length));
        }
        let mut used = 0;
        let fits = |c: &char| {
            used += self.length(c.encode_utf8(&mut [0; 4]));
            used <= length
        };
        text.chars().take_while(fits).collect()
    }
}
