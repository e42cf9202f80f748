//! Collations: code page, wire form, and an order that has the real ones' traps.
//!
//! The order is a model, not Windows' weight table. It keeps what makes client-side comparison
//! wrong: case, accents, trailing spaces, hyphens, `ß`, Turkish `i`, and weightless surrogates.

use std::cmp::Ordering;
use std::sync::LazyLock;

use parking_lot::Mutex;
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

use super::{CodePage, text};
use crate::error::Result;

/// Interned, so that types stay `Copy`.
#[derive(Clone, Copy, Debug)]
pub struct Collation(&'static Definition);

#[derive(Debug)]
struct Definition {
    name: String,
    code_page: CodePage,
    wire: [u8; 5],
    binary: bool,
    ignore_case: bool,
    ignore_accents: bool,
    turkish: bool,
    /// A `SQL_` collation, whose varchar order differs from its nvarchar order.
    legacy: bool,
    /// Collations without a version number give surrogates no weight.
    weighs_surrogates: bool,
}

/// Name, locale id, code page, and the sort id of its `CI_AS` form if it is a `SQL_` collation.
const FAMILIES: [(&str, u32, u16, u8); 14] = [
    ("SQL_Latin1_General_CP1", 0x409, 1252, 52),
    ("SQL_Latin1_General_CP437", 0x409, 437, 32),
    ("SQL_Latin1_General_CP850", 0x409, 850, 42),
    ("SQL_Latin1_General_CP1254", 0x41F, 1254, 130),
    ("Latin1_General", 0x409, 1252, 0),
    ("French", 0x40C, 1252, 0),
    ("Turkish", 0x41F, 1254, 0),
    ("Polish", 0x415, 1250, 0),
    ("Cyrillic_General", 0x419, 1251, 0),
    ("Greek", 0x408, 1253, 0),
    ("Japanese", 0x411, 932, 0),
    ("Chinese_PRC", 0x804, 936, 0),
    ("Chinese_Taiwan_Stroke", 0x404, 950, 0),
    ("Korean_Wansung", 0x412, 949, 0),
];

static INTERNED: Mutex<Vec<Collation>> = Mutex::new(Vec::new());

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Collation {
    /// The server's collation, and the default for new databases.
    pub fn server() -> Self {
        static SERVER: LazyLock<Collation> = LazyLock::new(|| {
            Collation::named("SQL_Latin1_General_CP1_CI_AS").expect("a listed family")
        });
        *SERVER
    }

    pub fn named(name: &str) -> Result<Self> {
        let mut interned = INTERNED.lock();
        if let Some(known) = interned
            .iter()
            .find(|known| known.name().eq_ignore_ascii_case(name))
        {
            return Ok(*known);
        }
        let definition =
            Definition::parse(name).ok_or_else(|| error!(448, "Invalid collation '{name}'."))?;
        let collation = Self(Box::leak(Box::new(definition)));
        interned.push(collation);
        Ok(collation)
    }

    /// The collation of a parameter, which clients copy from what the server sent them.
    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        INTERNED
            .lock()
            .iter()
            .copied()
            .find(|known| known.wire() == wire)
    }

    pub fn name(self) -> &'static str {
        &self.0.name
    }

    pub fn wire(self) -> [u8; 5] {
        self.0.wire
    }

    pub fn code_page(self) -> CodePage {
        self.0.code_page
    }

    /// Only `SQL_` and binary collations order varchar and nvarchar differently.
    pub fn sqlite_name(self, unicode: bool) -> String {
        let by_code_page = !unicode && (self.0.legacy || self.0.binary);
        format!("{}_{}", if by_code_page { 'v' } else { 'n' }, self.name())
    }

    pub fn from_sqlite_name(name: &str) -> Option<(Self, bool)> {
        let (kind, name) = name.split_once('_')?;
        Some((Self::named(name).ok()?, kind == "n"))
    }

    pub fn lower(self, c: char) -> char {
        match c {
            'I' if self.0.turkish => 'ı',
            'İ' if self.0.turkish => 'i',
            'İ' => c,
            _ => c.to_lowercase().next().unwrap_or(c),
        }
    }

    pub fn upper(self, c: char) -> char {
        match c {
            'i' if self.0.turkish => 'İ',
            'ß' => c,
            _ => c.to_uppercase().next().unwrap_or(c),
        }
    }

    /// A form of an identifier that is equal for names that this collation holds equal.
    pub fn fold(self, name: &str) -> String {
        let name = name.trim_end_matches(' ');
        match self.0.ignore_case {
            true if name.is_ascii() && !self.0.turkish => name.to_ascii_lowercase(),
            true => name.chars().map(|c| self.lower(c)).collect(),
            false => name.into(),
        }
    }

    pub fn same_name(self, a: &str, b: &str) -> bool {
        match self.0.ignore_case {
            true if a.is_ascii() && b.is_ascii() && !self.0.turkish => a.eq_ignore_ascii_case(b),
            true => self.fold(a) == self.fold(b),
            false => a == b,
        }
    }

    pub fn compare(self, a: &str, b: &str, unicode: bool) -> Ordering {
        let (a, b) = (a.trim_end_matches(' '), b.trim_end_matches(' '));
        if a == b {
            return Ordering::Equal;
        }
        if self.0.binary {
            return if unicode {
                text::units(a).cmp(text::units(b))
            } else {
                let encode = |value| text::to_code_page(value, self.code_page());
                encode(a).cmp(&encode(b))
            };
        }
        if !self.0.turkish
            && let Some(order) = first_plain_difference(a.as_bytes(), b.as_bytes())
        {
            return order;
        }
        let by_words = unicode || !self.0.legacy;
        self.sort_key(a, by_words).cmp(&self.sort_key(b, by_words))
    }

    /// Letters, then accents, then case, then the marks that a word sort sets aside.
    fn sort_key(self, text: &str, by_words: bool) -> [Vec<u32>; 4] {
        let [mut letters, mut accents, mut cases, mut set_aside] = [const { Vec::new() }; 4];
        for c in text.chars() {
            if by_words && (c == '\0' || (c > '\u{FFFF}' && !self.0.weighs_surrogates)) {
                continue;
            }
            if by_words && matches!(c, '-' | '\'') {
                set_aside.extend([letters.len() as u32, c.into()]);
                continue;
            }
            let lower = self.lower(c);
            let mut weigh = |part: char| {
                if is_combining_mark(part) {
                    accents.extend([letters.len() as u32, part.into()]);
                    return;
                }
                letters.push(letter_weight(part));
                // The SQL sort orders put capitals first; Windows puts them last.
                cases.push(u32::from((lower != c) == by_words));
            };
            match lower {
                'ß' if by_words => ['s', 's'].into_iter().for_each(weigh),
                'ß' => ['s', 's', '\u{300}'].into_iter().for_each(weigh),
                'æ' if by_words => ['a', 'e'].into_iter().for_each(weigh),
                'ı' => weigh(lower),
                _ => decompose_canonical(lower, weigh),
            }
        }
        if self.0.ignore_accents {
            accents.clear();
        }
        if self.0.ignore_case {
            cases.clear();
        }
        [letters, accents, cases, set_aside]
    }
}

/// Settles the common case, in which two strings first differ in an ASCII letter or digit.
fn first_plain_difference(a: &[u8], b: &[u8]) -> Option<Ordering> {
    let (x, y) = a.iter().zip(b).find(|(x, y)| !x.eq_ignore_ascii_case(y))?;
    (x.is_ascii_alphanumeric() && y.is_ascii_alphanumeric())
        .then(|| x.to_ascii_lowercase().cmp(&y.to_ascii_lowercase()))
}

/// Punctuation sorts before digits and letters, and dotless `ı` just before `i`.
fn letter_weight(c: char) -> u32 {
    match c {
        'ı' => letter_weight('i') - 1,
        _ if c.is_alphanumeric() => (1 << 24) + u32::from(c) * 2,
        _ => c.into(),
    }
}

impl Definition {
    fn parse(name: &str) -> Option<Self> {
        let upper = name.to_ascii_uppercase();
        let (family, locale, code_page, sort_id, suffix) =
            FAMILIES
                .iter()
                .find_map(|&(family, locale, code_page, sort_id)| {
                    let suffix = upper
                        .strip_prefix(&family.to_ascii_uppercase())?
                        .strip_prefix('_')?;
                    Some((family, locale, code_page, sort_id, suffix))
                })?;
        let flags: Vec<&str> = suffix.split('_').collect();
        let has = |flag| flags.contains(&flag);
        let known = [
            "90", "100", "140", "CI", "CS", "AI", "AS", "KS", "WS", "SC", "BIN", "BIN2", "UTF8",
        ];
        let binary = has("BIN") || has("BIN2");
        let complete = binary || ((has("CI") || has("CS")) && (has("AI") || has("AS")));
        if !complete || !flags.iter().all(|flag| known.contains(flag)) {
            return None;
        }
        let version = ["90", "100", "140"]
            .into_iter()
            .position(has)
            .map_or(0, |at| at as u32 + 1);
        let bits = [
            has("CI"),
            has("AI"),
            !binary && !has("KS"),
            !binary && !has("WS"),
            has("BIN"),
            has("BIN2"),
            has("UTF8"),
        ];
        let info = bits
            .iter()
            .enumerate()
            .fold(locale | version << 28, |info, (at, &set)| {
                info | u32::from(set) << (20 + at)
            });
        let [a, b, c, d] = info.to_le_bytes();
        let legacy = sort_id != 0;
        let sort_id = if legacy {
            sort_id - u8::from(has("CS")) + 2 * u8::from(has("AI"))
        } else {
            0
        };
        Some(Self {
            name: format!("{family}_{suffix}"),
            code_page: if has("UTF8") {
                CodePage::UTF_8
            } else {
                CodePage(code_page)
            },
            wire: [a, b, c, d, sort_id],
            binary,
            ignore_case: has("CI"),
            ignore_accents: has("AI"),
            turkish: locale == 0x41F,
            legacy,
            weighs_surrogates: version > 0,
        })
    }
}
