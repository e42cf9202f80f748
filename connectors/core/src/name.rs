//! Table names as the catalog has them, and as users type them.

use std::fmt;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use wildmatch::WildMatch;

use crate::{Error, Result};

/// A table's exact name in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        let (schema, table) = (schema.into(), table.into());
        Self { schema, table }
    }

    /// `[schema].[table]`, safe to place in T-SQL.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.table))
    }
}

/// Brackets an identifier as `QUOTENAME` does.
pub fn quote(identifier: &str) -> String {
    format!("[{}]", identifier.replace(']', "]]"))
}

/// Brackets only where they are needed, so the result can be typed back.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &str| match name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            true => name.to_owned(),
            false => quote(name),
        };
        write!(f, "{}.{}", part(&self.schema), part(&self.table))
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pattern: TablePattern = text.parse()?;
        pattern.exact().ok_or_else(|| {
            Error::config(format!(
                "`{text}` is a pattern, but one table is needed here"
            ))
        })
    }
}

/// A name as typed: `Emp`, `dbo.Emp`, `[dbo].[Emp]`, or with `*` and `?` outside brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TablePattern {
    schema: Part,
    table: Part,
    typed: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    text: String,
    wild: bool,
}

impl Part {
    fn matches(&self, name: &str) -> bool {
        match self.wild {
            true => WildMatch::new(&fold_case(&self.text)).matches(&fold_case(name)),
            false => fold_case(&self.text) == fold_case(name),
        }
    }
}

impl TablePattern {
    /// The name as typed, unless it has wildcards.
    pub fn exact(&self) -> Option<TableName> {
        (!self.schema.wild && !self.table.wild)
            .then(|| TableName::new(&self.schema.text, &self.table.text))
    }

    /// Whether the name fits, in any letter case.
    pub fn matches(&self, name: &TableName) -> bool {
        self.schema.matches(&name.schema) && self.table.matches(&name.table)
    }

    /// The names that this selects. Without wildcards that is at most one: the exact spelling, or
    /// else the only name that differs in letter case.
    pub fn select<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TableName>,
    ) -> Result<Vec<&'a TableName>> {
        let fitting: Vec<_> = names.into_iter().filter(|n| self.matches(n)).collect();
        let Some(exact) = self.exact() else {
            return Ok(fitting);
        };
        let found = only_match(&self.typed, fitting, |name| **name == exact)?;
        Ok(found.into_iter().collect())
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl FromStr for TablePattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            Error::config(format!(
                "`{text}` is not a table name: {why}. Write schema.table, with [brackets] around \
                 a part that has a dot"
            ))
        };
        let mut parts = parse_parts(text).map_err(invalid)?;
        if parts.len() > 2 {
            return Err(invalid("it has more than two parts"));
        }
        let table = parts.pop().ok_or_else(|| invalid("it is empty"))?;
        let schema = parts.pop().unwrap_or_else(|| Part {
            text: "dbo".into(),
            wild: false,
        });
        let typed = text.trim().to_owned();
        Ok(Self {
            schema,
            table,
            typed,
        })
    }
}

/// The index of the name that the user meant by `typed`, which may be bracketed or in another case.
pub fn find_by_name<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Option<usize>> {
    let names: Vec<_> = names.into_iter().collect();
    if let Some(index) = names.iter().position(|name| *name == typed) {
        return Ok(Some(index));
    }
    let bare = match parse_parts(typed).as_deref() {
        Ok([part]) => part.text.clone(),
        _ => typed.to_owned(),
    };
    let fits = |name: &&str| fold_case(name) == fold_case(&bare);
    let fitting = names.iter().copied().filter(fits).collect();
    let found = only_match(typed, fitting, |name| **name == bare)?;
    Ok(names.iter().position(|name| Some(*name) == found))
}

fn only_match<T: fmt::Display>(
    typed: &str,
    mut fitting: Vec<T>,
    is_exact: impl Fn(&T) -> bool,
) -> Result<Option<T>> {
    match fitting.iter().position(is_exact) {
        Some(exact) => Ok(Some(fitting.swap_remove(exact))),
        None if fitting.len() <= 1 => Ok(fitting.pop()),
        None => {
            let names: Vec<_> = fitting.iter().map(T::to_string).collect();
            Err(Error::permanent(format!(
                "`{typed}` could mean {}; write it in its exact letter case",
                names.join(" or ")
            )))
        }
    }
}

fn fold_case(text: &str) -> String {
    text.to_lowercase()
}

fn parse_parts(text: &str) -> Result<Vec<Part>, &'static str> {
    let mut chars = text.chars().peekable();
    let mut parts = Vec::new();
    loop {
        skip_spaces(&mut chars);
        let part = match chars.next_if(|c| matches!(c, '[' | '"')) {
            Some('[') => delimited(&mut chars, ']')?,
            Some(quote) => delimited(&mut chars, quote)?,
            None => {
                let text: String = std::iter::from_fn(|| chars.next_if(|c| *c != '.')).collect();
                Part {
                    wild: text.contains(['*', '?']),
                    text: text.trim_end().to_owned(),
                }
            }
        };
        if part.text.is_empty() {
            return Err("a part is empty");
        }
        parts.push(part);
        skip_spaces(&mut chars);
        match chars.next() {
            None => return Ok(parts),
            Some('.') => {}
            Some(_) => return Err("text follows a closing bracket"),
        }
    }
}

fn skip_spaces(chars: &mut Peekable<Chars>) {
    while chars.next_if(|c| c.is_whitespace()).is_some() {}
}

fn delimited(chars: &mut Peekable<Chars>, close: char) -> Result<Part, &'static str> {
    let mut text = String::new();
    while let Some(c) = chars.next() {
        if c == close && chars.next_if_eq(&close).is_none() {
            return Ok(Part { text, wild: false });
        }
        text.push(c);
    }
    Err("a bracket or quote is not closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(pattern: &str, names: &[TableName]) -> Result<Vec<String>> {
        let selected = pattern.parse::<TablePattern>()?.select(names)?;
        Ok(selected.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn every_spelling_of_a_name_finds_the_table() {
        let names = [TableName::new("dbo", "Emp"), TableName::new("hr", "Emp")];
        for typed in [
            "dbo.Emp",
            "Emp",
            "[dbo].[Emp]",
            " DBO . emp ",
            "\"dbo\".\"Emp\"",
        ] {
            assert_eq!(select(typed, &names).unwrap(), ["dbo.Emp"], "{typed}");
        }
    }

    #[test]
    fn awkward_names_survive_printing_and_parsing() {
        for table in [
            "Acme Ltd$Item$1",
            "a.b",
            "x]y",
            "[",
            "*",
            " pad ",
            "\"",
            "表",
        ] {
            let name = TableName::new("s.1", table);
            assert_eq!(name.to_string().parse::<TableName>().unwrap(), name);
            assert_eq!(name.quoted().parse::<TableName>().unwrap(), name);
        }
    }

    #[test]
    fn letter_case_decides_only_where_it_must() {
        let names = [TableName::new("dbo", "Ab"), TableName::new("dbo", "aB")];
        assert_eq!(select("dbo.aB", &names).unwrap(), ["dbo.aB"]);
        assert_eq!(select("dbo.a*", &names).unwrap(), ["dbo.Ab", "dbo.aB"]);
        let error = select("dbo.ab", &names).unwrap_err();
        assert!(error.message.contains("dbo.Ab or dbo.aB"), "{error}");
    }

    #[test]
    fn brackets_switch_wildcards_off() {
        assert!(
            select("dbo.[*]", &[TableName::new("dbo", "t")])
                .unwrap()
                .is_empty()
        );
    }

    #[test]
    fn malformed_names_are_refused() {
        for typed in ["", "a.", ".b", "db.a.b", "[a", "[a]b.c"] {
            assert!(typed.parse::<TablePattern>().is_err(), "{typed}");
        }
    }

    #[test]
    fn columns_are_found_like_tables() {
        let names = ["A", "a", "No_ 1", "x.y"];
        assert_eq!(find_by_name("a", names).unwrap(), Some(1));
        assert_eq!(find_by_name("[no_ 1]", names).unwrap(), Some(2));
        assert_eq!(find_by_name("X.Y", names).unwrap(), Some(3));
        assert_eq!(find_by_name("b", names).unwrap(), None);
    }
}
