//! Expands the regular expressions in Debezium's lists into names with wildcards.
//!
//! Invariant: only literal text, `.*`, `.+` and groups of alternatives are accepted. Debezium's
//! expressions are Java's, and these parts mean the same to `regex_syntax`.

use regex_syntax::ast::parse::ParserBuilder;
use regex_syntax::ast::{Ast, GroupKind, LiteralKind, RepetitionKind};
use rowtide_core::Result;

use super::budget::{Budget, check_expression};

/// The parts of a dotted name. `*` and `?` in a part are wildcards, and every other character is
/// literal.
pub type Name = Vec<String>;

/// The wildcard for `.+`. A `*` alone would also match the empty text.
const SOME_TEXT: &str = "?*";

/// Splits a list at its commas, except those that a backslash protects.
pub fn items(list: &str) -> Vec<String> {
    let items = list.replace("\\,", "\0");
    let items = items.split(',').map(|item| item.trim().replace('\0', ","));
    items.filter(|item| !item.is_empty()).collect()
}

/// Returns every name that the expression matches, or `None` if it is not accepted.
pub fn names(expression: &str, budget: &mut Budget) -> Result<Option<Vec<Name>>> {
    check_expression(expression)?;
    let bare = expression
        .trim_start_matches("(?i)")
        .trim_start_matches('^');
    let bare = match bare.ends_with("\\$") {
        true => bare,
        false => bare.trim_end_matches('$'),
    };
    // The parser does not recurse, and `size` limits how deep groups may be nested.
    let ast = ParserBuilder::new()
        .nest_limit(u32::MAX)
        .build()
        .parse(bare);
    let size = ast.as_ref().ok().and_then(|ast| size(ast, 0));
    let (count, bytes) = size.unwrap_or((1, 0));
    budget.spend(count, bytes.max(expression.len()))?;
    let texts = size
        .and(ast.ok())
        .map(|ast| expand(vec![String::new()], &ast));
    Ok(texts.map(|texts| texts.iter().map(|text| parts(text)).collect()))
}

/// Returns the text that a character or a wildcard stands for in a name.
fn leaf_text(ast: &Ast) -> Option<String> {
    match ast {
        Ast::Empty(_) => Some(String::new()),
        // In these lists, a bare dot nearly always separates the parts of a name.
        Ast::Dot(_) => Some(".".into()),
        Ast::Literal(literal) => {
            let is_accepted = match literal.kind {
                LiteralKind::Verbatim => !"]}".contains(literal.c),
                LiteralKind::Meta | LiteralKind::Superfluous => ".$-_ ()".contains(literal.c),
                _ => false,
            };
            is_accepted.then(|| literal.c.into())
        }
        Ast::Repetition(repeat) if repeat.greedy => match (&*repeat.ast, &repeat.op.kind) {
            (Ast::Dot(_), RepetitionKind::ZeroOrMore) => Some("*".into()),
            (Ast::Dot(_), RepetitionKind::OneOrMore) => Some(SOME_TEXT.into()),
            _ => None,
        },
        _ => None,
    }
}

/// Returns how many texts [`expand`] would give and their total bytes, or `None` if the expression
/// is not accepted.
fn size(ast: &Ast, depth: u8) -> Option<(usize, usize)> {
    match ast {
        Ast::Group(group) => match &group.kind {
            GroupKind::CaptureName { .. } => None,
            GroupKind::NonCapturing(flags) if !flags.items.is_empty() => None,
            _ => size(&group.ast, depth.checked_add(1)?),
        },
        Ast::Concat(concat) => concat.asts.iter().try_fold((1, 0), |heads, ast| {
            let ((heads, head_bytes), (tails, tail_bytes)) = (heads, size(ast, depth)?);
            let bytes = tails.saturating_mul(head_bytes);
            let bytes = bytes.saturating_add(tail_bytes.saturating_mul(heads));
            Some((tails.saturating_mul(heads), bytes))
        }),
        Ast::Alternation(branches) => branches.asts.iter().try_fold((0, 0), |sum, ast| {
            let (count, bytes) = size(ast, depth)?;
            Some((count.saturating_add(sum.0), bytes.saturating_add(sum.1)))
        }),
        leaf => Some((1, leaf_text(leaf)?.len())),
    }
}

/// Appends each text that an accepted expression stands for to each of `heads`.
fn expand(mut heads: Vec<String>, ast: &Ast) -> Vec<String> {
    match ast {
        Ast::Empty(_) => heads,
        Ast::Group(group) => expand(heads, &group.ast),
        Ast::Concat(concat) => concat.asts.iter().fold(heads, expand),
        Ast::Alternation(branches) => {
            let texts = |ast| expand(vec![String::new()], ast);
            let tails = Vec::from_iter(branches.asts.iter().flat_map(texts));
            let joined = |head| tails.iter().map(move |tail| format!("{head}{tail}"));
            heads.iter().flat_map(joined).collect()
        }
        leaf => {
            let text = leaf_text(leaf).unwrap_or_default();
            heads.iter_mut().for_each(|head| head.push_str(&text));
            heads
        }
    }
}

fn parts(text: &str) -> Name {
    // In `sales.*` the dot belongs to the wildcard, so it also matches `sales_eu.orders`.
    let is_schema = |head: &&str| !head.is_empty() && !head.contains(['.', '*']);
    if let Some(schema) = before_wildcard(text).filter(is_schema) {
        return vec![format!("{schema}*"), "*".into()];
    }
    // No name is empty, so `*` means the same as `?*` if it is a whole part.
    let part = |part: &str| if part == SOME_TEXT { "*" } else { part }.to_owned();
    text.split('.').map(part).collect()
}

/// Returns the text before a final wildcard, if there is one.
pub fn before_wildcard(text: &str) -> Option<&str> {
    text.strip_suffix(SOME_TEXT).or(text.strip_suffix('*'))
}

/// Formats a table's name or pattern as `[[tables]]` takes it.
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
