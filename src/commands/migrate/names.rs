//! Reads the regular expressions in Debezium's lists as names with wildcards, where they are that
//! simple: literal text, `.*`, and groups of alternatives.

use std::iter::Peekable;
use std::str::Chars;

use rowtide_core::Result;

use super::budget::Budget;

/// The parts of a dotted name. `*` and `?` in a part are wildcards, and every other character is
/// literal.
pub type Name = Vec<String>;

/// What `.+` becomes. `*` alone would also match no character at all.
const SOME_TEXT: &str = "?*";

type Alternatives = Vec<Vec<Piece>>;

enum Piece {
    Text(String),
    /// It has at least two alternatives.
    Group(Alternatives),
}

/// Splits a list at its commas, except those that a backslash protects.
pub fn items(list: &str) -> Vec<String> {
    let items = list.replace("\\,", "\0");
    let items = items.split(',').map(|item| item.trim().replace('\0', ","));
    items.filter(|item| !item.is_empty()).collect()
}

/// Every name that the expression spells, or `None` if it cannot be told.
pub fn names(expression: &str, budget: &mut Budget) -> Result<Option<Vec<Name>>> {
    let bare = expression
        .trim_start_matches("(?i)")
        .trim_start_matches('^');
    let bare = match bare.ends_with("\\$") {
        true => bare,
        false => bare.trim_end_matches('$'),
    };
    let mut rest = bare.chars().peekable();
    let parsed = parse(&mut rest, 0).filter(|_| rest.next().is_none());
    let (count, bytes) = parsed.as_ref().map_or((1, 0), size);
    budget.spend(count, bytes.max(expression.len()))?;
    Ok(parsed.map(|parsed| spell(&parsed).iter().map(|text| parts(text)).collect()))
}

fn parse(rest: &mut Peekable<Chars>, depth: u8) -> Option<Alternatives> {
    let (mut finished, mut current) = (Vec::new(), Vec::new());
    while let Some(c) = rest.next_if(|c| *c != ')') {
        let text = match c {
            '|' => {
                finished.push(std::mem::take(&mut current));
                continue;
            }
            '(' => {
                if rest.next_if_eq(&'?').is_some() {
                    rest.next_if_eq(&':')?;
                }
                let mut inside = parse(rest, depth.checked_add(1)?)?;
                rest.next()?;
                match &mut inside[..] {
                    [only] => current.append(only),
                    _ => current.push(Piece::Group(inside)),
                }
                continue;
            }
            '.' if rest.next_if_eq(&'*').is_some() => "*".into(),
            '.' if rest.next_if_eq(&'+').is_some() => SOME_TEXT.into(),
            '\\' => rest.next().filter(|c| ".$-_ ()".contains(*c))?.into(),
            '*' | '+' | '?' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            literal => String::from(literal),
        };
        match current.last_mut() {
            Some(Piece::Text(before)) => before.push_str(&text),
            _ => current.push(Piece::Text(text)),
        }
    }
    finished.push(current);
    Some(finished)
}

/// How many texts [`spell`] would give, and their bytes.
fn size(alternatives: &Alternatives) -> (usize, usize) {
    let append = |(heads, head_bytes): (usize, usize), piece: &Piece| {
        let (tails, tail_bytes) = match piece {
            Piece::Text(text) => (1, text.len()),
            Piece::Group(inside) => size(inside),
        };
        let bytes =
            (head_bytes.saturating_mul(tails)).saturating_add(tail_bytes.saturating_mul(heads));
        (heads.saturating_mul(tails), bytes)
    };
    let sizes = (alternatives.iter()).map(|pieces| pieces.iter().fold((1, 0), append));
    sizes.fold((0, 0), |sum, size| {
        (sum.0.saturating_add(size.0), sum.1.saturating_add(size.1))
    })
}

fn spell(alternatives: &Alternatives) -> Vec<String> {
    let append = |mut heads: Vec<String>, piece: &Piece| match piece {
        Piece::Text(text) => {
            heads.iter_mut().for_each(|head| head.push_str(text));
            heads
        }
        Piece::Group(inside) => {
            let tails = spell(inside);
            let joined = |head| tails.iter().map(move |tail| format!("{head}{tail}"));
            heads.iter().flat_map(joined).collect()
        }
    };
    let texts = |pieces: &Vec<Piece>| pieces.iter().fold(vec![String::new()], append);
    alternatives.iter().flat_map(texts).collect()
}

fn parts(text: &str) -> Name {
    // `sales.*` has no dot of its own, so it also matches `sales_eu.orders`.
    let is_schema = |head: &&str| !head.is_empty() && !head.contains(['.', '*']);
    if let Some(schema) = before_wildcard(text).filter(is_schema) {
        return vec![format!("{schema}*"), "*".into()];
    }
    // No name is empty, so a whole part may be the shorter wildcard.
    let part = |part: &str| if part == SOME_TEXT { "*" } else { part }.to_owned();
    text.split('.').map(part).collect()
}

/// The rest of a text that ends with a wildcard.
pub fn before_wildcard(text: &str) -> Option<&str> {
    text.strip_suffix(SOME_TEXT).or(text.strip_suffix('*'))
}

/// A table's name or pattern as our config takes it.
pub fn table(parts: &[String]) -> Option<String> {
    let part = |text: &String| {
        let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '*' | '?');
        match (text.chars().all(is_plain), text.contains('*')) {
            _ if text.is_empty() => None,
            (true, _) => Some(text.clone()),
            (false, false) => Some(rowtide_core::quote(text)),
            (false, true) => None,
        }
    };
    match parts {
        [all] if all == "*" => Some("*.*".into()),
        [schema, table] => Some(format!("{}.{}", part(schema)?, part(table)?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables(expression: &str) -> Option<String> {
        let names = names(expression, &mut Budget::default()).unwrap()?;
        let tables = names.iter().map(|name| table(name));
        Some(tables.collect::<Option<Vec<_>>>()?.join(" "))
    }

    #[test]
    fn simple_expressions_become_patterns() {
        for (expression, expected) in [
            ("dbo.Emp", "dbo.Emp"),
            (r"^dbo\.Emp$", "dbo.Emp"),
            ("dbo.*", "dbo*.*"),
            (r"dbo\..*", "dbo.*"),
            ("dbo.(.*)", "dbo.*"),
            (r"dbo\.log_.*", "dbo.log_*"),
            (r"(.*)\.Emp", "*.Emp"),
            (".*", "*.*"),
            (r"dbo\..+", "dbo.*"),
            (r"dbo\.log.+", "dbo.log?*"),
            (r"a\.(x|y(1|2))()|b\.z", "a.x a.y1 a.y2 b.z"),
            (r"(?:a|b)\.(x|y)", "a.x a.y b.x b.y"),
            (r"dbo.Acme Ltd\$Item", "dbo.[Acme Ltd$Item]"),
        ] {
            assert_eq!(tables(expression).as_deref(), Some(expected));
        }
    }

    #[test]
    fn the_rest_are_refused() {
        let deep = "(".repeat(100_000);
        for expression in [
            r"dbo.t\d",
            "dbo.t[12]",
            "dbo.ts?",
            "dbo.(a",
            "dbo.a)",
            "(?!x)",
            "Emp",
            "a.b.c",
            &deep,
        ] {
            assert_eq!(tables(expression), None);
        }
    }
}
