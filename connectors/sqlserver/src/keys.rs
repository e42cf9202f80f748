//! Builds the cursors and conditions that resume an ordered read after a row.
//!
//! Invariant: only the server compares keys. A cursor stores a key without loss, and binds it in
//! the column's own type and collation, because a value of another type can sort differently and
//! skip rows.

use std::fmt::Write;
use std::str::FromStr;

use rowtide_core::{Column, ColumnType, Error, Result, TableSchema, Value, quote};
use tiberius::IntoSql;

use crate::statement::Statement;
use crate::types::is_character;

const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// One term of a sort order, and the cursor's value for it.
pub struct Bound {
    pub column: String,
    pub value: String,
}

/// Returns a condition that is true for the rows that sort after the bounds. T-SQL cannot compare
/// tuples, so it is spelt out. It is for results that the server must sort anyway, since it cannot
/// seek by it.
pub fn after(bounds: &[Bound]) -> String {
    let nest = |rest: String, Bound { column, value }: &Bound| match rest.is_empty() {
        true => format!("{column} > {value}"),
        false => format!("({column} > {value} OR ({column} = {value} AND {rest}))"),
    };
    bounds.iter().rev().fold(String::new(), nest)
}

pub fn identity_columns<'a>(
    table: &'a TableSchema,
    alias: &'a str,
) -> impl Iterator<Item = String> + 'a {
    let name = move |&i: &usize| format!("{alias}.{}", quote(&table.columns[i].name));
    table.identity.iter().map(name)
}

pub fn identity_order(table: &TableSchema, alias: &str) -> String {
    identity_columns(table, alias)
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn identity_cursor(table: &TableSchema, values: &[Value]) -> Vec<String> {
    let text = |&i: &usize| values[i].text(table.columns[i].kind);
    table.identity.iter().map(text).collect()
}

/// Binds what [`identity_cursor`] saved.
pub fn identity_bounds(
    statement: &mut Statement,
    table: &TableSchema,
    alias: &str,
    cursor: &[String],
) -> Result<Vec<Bound>> {
    if cursor.len() != table.identity.len() {
        return Err(unusable_cursor());
    }
    let mut bounds = Vec::new();
    for ((column, &i), text) in identity_columns(table, alias)
        .zip(&table.identity)
        .zip(cursor)
    {
        let value = bind_key(statement, &table.columns[i], text).ok_or_else(unusable_cursor)?;
        bounds.push(Bound { column, value });
    }
    Ok(bounds)
}

/// Binds a part of a cursor as a number of the column's type, `T`.
pub fn number_bound<T>(statement: &mut Statement, column: &str, text: &str) -> Result<Bound>
where
    T: FromStr + IntoSql<'static>,
{
    let number: T = text.parse().map_err(|_| unusable_cursor())?;
    Ok(Bound {
        column: column.into(),
        value: statement.bind(number),
    })
}

pub fn unusable_cursor() -> Error {
    Error::permanent("the saved cursor does not fit the table's key. Run `rowtide resync`")
}

/// A collation's name cannot be bracketed, so it is checked instead.
pub fn collation(column: &Column) -> Option<&str> {
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    column.sql.collation.as_deref().filter(is_name)
}

fn bind_key(statement: &mut Statement, column: &Column, text: &str) -> Option<String> {
    if is_character(column) {
        let utf16 = statement.bind(unescape_key_text(text));
        let unicode = format!("CAST({utf16} AS nvarchar(4000))");
        if column.sql.base.starts_with('n') {
            return Some(unicode);
        }
        // `COLLATE` comes before the cast, because it chooses the code page.
        let collation = collation(column)?;
        return Some(format!(
            "CAST({unicode} COLLATE {collation} AS varchar(8000))"
        ));
    }
    let param = match column.kind {
        ColumnType::Float => statement.bind(text.parse::<f32>().ok()?),
        ColumnType::Double => statement.bind(text.parse::<f64>().ok()?),
        ColumnType::Bytes => statement.bind(hex::decode(text).ok()?),
        _ => statement.bind(text.to_owned()),
    };
    Some(format!("CAST({param} AS {})", column.sql.declared))
}

/// Decodes a key's UTF-16 so that distinct keys stay distinct: a lone surrogate becomes U+FFFD and
/// its four hex digits, and so does a real U+FFFD that could be mistaken for that.
pub fn escape_key_text(utf16: &[u8]) -> String {
    let units = utf16
        .as_chunks()
        .0
        .iter()
        .map(|pair| u16::from_le_bytes(*pair));
    let mut chars = char::decode_utf16(units);
    let mut text = String::with_capacity(utf16.len() / 2);
    while let Some(decoded) = chars.next() {
        let unit = match decoded {
            Err(lone) => lone.unpaired_surrogate(),
            Ok(ESCAPE) if escaped_unit(chars.clone().map_while(Result::ok)).is_some() => {
                ESCAPE as u16
            }
            Ok(plain) => {
                text.push(plain);
                continue;
            }
        };
        let _ = write!(text, "{ESCAPE}{unit:04X}");
    }
    text
}

fn unescape_key_text(text: &str) -> Vec<u8> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match escaped_unit(chars.clone()).filter(|_| c == ESCAPE) {
            Some(unit) => {
                units.push(unit);
                chars.nth(3);
            }
            None => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
        }
    }
    units.into_iter().flat_map(u16::to_le_bytes).collect()
}

/// Returns the UTF-16 unit that the next four characters would stand for after a U+FFFD.
fn escaped_unit(mut following: impl Iterator<Item = char>) -> Option<u16> {
    let digit = |unit, _| {
        let digit = following
            .next()
            .filter(|c| !c.is_ascii_lowercase())?
            .to_digit(16)?;
        Some(unit << 4 | digit as u16)
    };
    (0..4)
        .try_fold(0, digit)
        .filter(|unit| matches!(unit, 0xD800..=0xDFFF | 0xFFFD))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(units: &[u16]) -> Vec<u8> {
        units.iter().flat_map(|unit| unit.to_le_bytes()).collect()
    }

    #[test]
    fn valid_text_is_unchanged_and_lone_surrogates_are_spelt_out() {
        for text in ["Maße 😀", "\u{FFFD}", "\u{FFFD}1234"] {
            assert_eq!(
                escape_key_text(&utf16(&text.encode_utf16().collect::<Vec<_>>())),
                text
            );
        }
        assert_eq!(escape_key_text(&utf16(&[0x61, 0xD800])), "a\u{FFFD}D800");
    }

    #[test]
    fn every_short_key_of_awkward_units_round_trips() {
        let alphabet = [0xFFFD, 0xD800, 0xDC00, 0x44, 0x46, 0x38];
        for mut number in 0..6_usize.pow(6) {
            let units: [u16; 6] = std::array::from_fn(|_| {
                let unit = alphabet[number % 6];
                number /= 6;
                unit
            });
            let key = utf16(&units);
            assert_eq!(unescape_key_text(&escape_key_text(&key)), key, "{units:x?}");
        }
    }

    #[test]
    fn a_composite_bound_is_expanded() {
        let bound = |column: &str, value: &str| Bound {
            column: column.into(),
            value: value.into(),
        };
        assert_eq!(after(&[bound("a", "x")]), "a > x");
        assert_eq!(
            after(&[bound("a", "x"), bound("b", "y")]),
            "(a > x OR (a = x AND b > y))"
        );
    }
}
