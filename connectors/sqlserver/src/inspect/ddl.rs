//! Parses the statements that `cdc.ddl_history` keeps as text.
//!
//! Invariant: a column is returned only if the statement certainly adds it.

use std::iter::Peekable;
use std::str::Chars;

/// These keywords can follow `ADD`, and are not the names of columns.
const NOT_COLUMNS: [&str; 7] = [
    "CONSTRAINT",
    "DEFAULT",
    "PRIMARY",
    "UNIQUE",
    "FOREIGN",
    "CHECK",
    "PERIOD",
];

enum Token {
    Word(String),
    Quoted(String),
    Symbol(char),
}

/// Returns the columns that an `ALTER TABLE … ADD` defines, as it spells them.
pub fn added_columns(statement: &str) -> Vec<String> {
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let (mut names, mut depth, mut is_adding, mut name_is_next) = (Vec::new(), 0, false, false);
    let mut text = statement.chars().peekable();
    while let Some(token) = next_token(&mut text) {
        let is_name = std::mem::take(&mut name_is_next);
        match token {
            Token::Word(word) if is(&word, "COLUMN") => break,
            Token::Word(word) if is(&word, "ADD") => (is_adding, name_is_next) = (true, true),
            Token::Word(word) if NOT_COLUMNS.iter().any(|keyword| is(&word, keyword)) => {}
            Token::Word(name) | Token::Quoted(name) if is_name => names.push(name),
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => depth -= 1,
            Token::Symbol(',') => name_is_next = is_adding && depth == 0,
            Token::Symbol(';') => break,
            _ => {}
        }
    }
    names
}

fn next_token(text: &mut Peekable<Chars>) -> Option<Token> {
    let is_word_char = |c: &char| c.is_alphanumeric() || "_@#$".contains(*c);
    loop {
        match text.find(|c| !c.is_whitespace())? {
            '-' if text.next_if_eq(&'-').is_some() => drop(text.find(|c| *c == '\n')),
            '/' if text.next_if_eq(&'*').is_some() => {
                while text.next()? != '*' || text.next_if_eq(&'/').is_none() {}
            }
            '[' => return read_quoted(']', text).map(Token::Quoted),
            '"' => return read_quoted('"', text).map(Token::Quoted),
            '\'' => return read_quoted('\'', text).map(|_| Token::Symbol('\'')),
            first if is_word_char(&first) => {
                let rest = std::iter::from_fn(|| text.next_if(is_word_char));
                return Some(Token::Word([first].into_iter().chain(rest).collect()));
            }
            symbol => return Some(Token::Symbol(symbol)),
        }
    }
}

/// Reads up to the closing quote `end`. Inside the quotes, that character is doubled.
fn read_quoted(end: char, text: &mut Peekable<Chars>) -> Option<String> {
    let mut inside = String::new();
    loop {
        match text.next()? {
            c if c == end && text.next_if_eq(&end).is_none() => return Some(inside),
            c => inside.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::added_columns;

    #[test]
    fn only_the_columns_that_a_statement_defines_are_named() {
        let cases: [(&str, &[&str]); 8] = [
            ("add a decimal(9, 2), [b]] c] int", &["a", "b] c"]),
            ("ADD -- , ssn\n /* , ssn */ \"a\" int", &["a"]),
            ("ADD a char(5) DEFAULT ', ssn', b AS ssn + 1", &["a", "b"]),
            ("ADD CONSTRAINT u UNIQUE (a, ssn)", &[]),
            ("ADD DEFAULT 0 FOR ssn", &[]),
            ("ALTER COLUMN ssn ADD SPARSE", &[]),
            ("DROP COLUMN a, ssn", &[]),
            ("ADD [unclosed", &[]),
        ];
        for (change, expected) in cases {
            let statement = format!("ALTER TABLE [add].t {change}");
            assert_eq!(added_columns(&statement), expected, "{change}");
        }
    }
}
