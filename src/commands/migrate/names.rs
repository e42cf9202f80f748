//! Reads the regular expressions in Debezium's lists as names with wildcards, where they are that
//! simple: literal text, `.*`, and groups of alternatives.

const NAMES_MAX: usize = 1000;

/// The parts of a dotted name. `*` in a part is a wildcard, and every other character is literal.
pub type Name = Vec<String>;

/// Splits a list at its commas, except those that a backslash protects.
pub fn items(list: &str) -> Vec<String> {
    let items = list.replace("\\,", "\0");
    let items = items.split(',').map(|item| item.trim().replace('\0', ","));
    items.filter(|item| !item.is_empty()).collect()
}

/// Every name that the expression spells, or `None` if it cannot be told.
pub fn names(expression: &str) -> Option<Vec<Name>> {
    let expression = expression
        .trim_start_matches("(?i)")
        .trim_start_matches('^');
    let expression = match expression.ends_with("\\$") {
        true => expression,
        false => expression.trim_end_matches('$'),
    };
    let mut rest = expression.chars().peekable();
    let texts = alternatives(&mut rest, 0).filter(|_| rest.next().is_none())?;
    let parts = |text: &String| text.split('.').map(String::from).collect();
    Some(texts.iter().map(parts).collect())
}

fn alternatives(rest: &mut std::iter::Peekable<std::str::Chars>, depth: u8) -> Option<Vec<String>> {
    let (mut finished, mut current) = (Vec::new(), vec![String::new()]);
    while let Some(c) = rest.next_if(|c| *c != ')') {
        let tails = match c {
            '|' => {
                finished.extend(std::mem::replace(&mut current, vec![String::new()]));
                continue;
            }
            '(' => {
                if rest.next_if_eq(&'?').is_some() {
                    rest.next_if_eq(&':')?;
                }
                let inside = alternatives(rest, depth.checked_add(1)?)?;
                rest.next().and(Some(inside))?
            }
            '.' if rest.next_if(|c| matches!(c, '*' | '+')).is_some() => {
                // `sales.*` has no dot of its own, so it also matches `sales_eu.orders`.
                let is_schema = |text: &String| !text.is_empty() && !text.contains(['.', '*']);
                let separates = rest.peek().is_none() && current.iter().all(is_schema);
                vec![if separates { "*.*" } else { "*" }.into()]
            }
            '\\' => vec![rest.next().filter(|c| ".$-_ ()".contains(*c))?.into()],
            '*' | '+' | '?' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            literal => vec![literal.into()],
        };
        let joined = current
            .iter()
            .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")));
        current = joined.take(NAMES_MAX + 1).collect();
        if finished.len() + current.len() > NAMES_MAX {
            return None;
        }
    }
    finished.extend(current);
    Some(finished)
}

/// A table's name or pattern as our config takes it.
pub fn table(parts: &[String]) -> Option<String> {
    let part = |text: &String| {
        let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '*');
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
        let tables = names(expression)?.into_iter().map(|name| table(&name));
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
            (r"(?:a|b)\.(x|y)", "a.x a.y b.x b.y"),
            (r"dbo.Acme Ltd\$Item", "dbo.[Acme Ltd$Item]"),
        ] {
            assert_eq!(tables(expression).as_deref(), Some(expected));
        }
    }

    #[test]
    fn the_rest_are_refused() {
        let (wide, deep) = ("(a|b)".repeat(40), "(".repeat(100_000));
        for expression in [
            r"dbo.t\d",
            "dbo.t[12]",
            "dbo.ts?",
            "dbo.(a",
            "dbo.a)",
            "(?!x)",
            "Emp",
            "a.b.c",
            &wide,
            &deep,
        ] {
            assert_eq!(tables(expression), None);
        }
    }
}
