//! The small steps that statements are read in.

use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::ast::Name;
use super::dialect::{self, is_reserved, is_word};
use crate::error::{Result, SqlError};

pub struct Cursor<'a> {
    pub parser: Parser<'a>,
    pub source: &'a str,
}

impl Cursor<'_> {
    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub fn at_end(&self) -> bool {
        *self.peek(0) == Token::EOF
    }

    pub fn unexpected(&self) -> SqlError {
        error!(
            102,
            "Incorrect syntax near '{}', or syntax that the stand-in does not know.",
            self.peek(0)
        )
    }

    /// Whether these space-separated keywords come next.
    pub fn sees(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    /// Consumes these keywords if they come next.
    pub fn take(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    /// The value beside the first keywords that come next.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices
            .iter()
            .find(|(words, _)| self.take(words))
            .map(|(_, value)| *value)
    }

    pub fn expect_one<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(choices).ok_or_else(|| self.unexpected())
    }

    pub fn on_or_off(&mut self) -> Result<bool> {
        self.expect_one(&[("ON", true), ("OFF", false)])
    }

    pub fn take_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.take_token(token) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    /// Any word, reserved or not, in upper case.
    pub fn keyword(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value.to_ascii_uppercase())
    }

    pub fn sees_identifier(&self) -> bool {
        matches!(self.peek(0), Token::Word(word) if !is_reserved(word))
    }

    pub fn sees_variable(&self) -> bool {
        matches!(self.peek(0), Token::Word(word) if word.quote_style.is_none() && word.value.starts_with('@'))
    }

    pub fn identifier(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if is_reserved(word) => {
                bail!(156, "Incorrect syntax near the keyword '{word}'.")
            }
            Token::Word(word) if word.value.chars().count() > 128 => {
                bail!(103, "The identifier is too long. Maximum length is 128.")
            }
            Token::Word(_) => Ok(self.parser.parse_identifier()?.value),
            _ => Err(self.unexpected()),
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.identifier()?];
        while self.take_token(Token::Period) {
            parts.push(if *self.peek(0) == Token::Period {
                String::new()
            } else {
                self.identifier()?
            });
        }
        Ok(Name(parts))
    }

    pub fn integer(&mut self) -> Result<i64> {
        let sign = if self.take_token(Token::Minus) { -1 } else { 1 };
        Ok(sign * self.parser.parse_literal_uint()? as i64)
    }

    pub fn string(&mut self) -> Result<String> {
        match self.peek(0).clone() {
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => {
                self.parser.advance_token();
                Ok(text)
            }
            _ => Err(self.unexpected()),
        }
    }

    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    pub fn boxed_expr(&mut self) -> Result<Box<Expr>> {
        self.expr().map(Box::new)
    }

    pub fn type_declaration(&mut self) -> Result<String> {
        Ok(dialect::type_declaration(&mut self.parser)?)
    }

    /// Reads `item` if these keywords come next.
    pub fn after<T>(
        &mut self,
        words: &str,
        item: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(words).then(|| item(self)).transpose()
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesised<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(Token::RParen)?;
        Ok(items)
    }

    /// One item in parentheses.
    pub fn enclosed<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(Token::LParen)?;
        let item = item(self)?;
        self.expect_token(Token::RParen)?;
        Ok(item)
    }

    /// A list in parentheses that may be empty.
    pub fn arguments<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.enclosed(|cursor| match cursor.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => cursor.list(item),
        })
    }

    /// Where the next token starts.
    pub fn location(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    /// The source from `start` to the end of the last token read.
    pub fn text_since(&self, start: Location) -> String {
        let end = self.parser.token_at(self.parser.index() - 1).span.end;
        let offset = |location: Location| {
            let line: usize = self
                .source
                .split_inclusive('\n')
                .take(location.line as usize - 1)
                .map(str::len)
                .sum();
            line + self.source[line..]
                .chars()
                .take(location.column as usize - 1)
                .map(char::len_utf8)
                .sum::<usize>()
        };
        self.source[offset(start)..offset(end)].into()
    }
}
