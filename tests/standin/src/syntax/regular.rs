//! Rewrites the forms of T-SQL that sqlparser has no grammar for into forms that it can read.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::dialect::is_word;

/// `$PARTITION.f(x)` reaches the compiler as a call of a function with this before its name.
pub const PARTITION_PREFIX: &str = "$PARTITION.";

/// `type::Method` and `$PARTITION.function` each become one word, `CHANGETABLE(CHANGES t, v)`
/// gains a comma, a join with the hint LOOP becomes one that is `global`, and TABLESAMPLE moves
/// behind the table's hints.
pub fn regularise(tokens: &mut Vec<TokenWithSpan>) {
    let mut at = 0;
    while let Some([first, second, third]) = tokens.get(at..at + 3) {
        let is_any = |words: &[&str]| words.iter().any(|word| is_word(&first.token, word));
        if second.token == Token::DoubleColon && is_any(&["geometry", "geography", "hierarchyid"]) {
            tokens[at].token = Token::make_word(&format!("{first}::{third}"), None);
            tokens.drain(at + 1..at + 3);
        } else if second.token == Token::LParen && is_any(&["CHANGETABLE"]) {
            tokens.insert(at + 3, TokenWithSpan::new(Token::Comma, third.span));
        } else if let (Token::Placeholder(name), Token::Period, Token::Word(function)) =
            (&first.token, &second.token, &third.token)
            && name.eq_ignore_ascii_case("$PARTITION")
        {
            tokens[at].token =
                Token::make_word(&format!("{PARTITION_PREFIX}{}", function.value), None);
            tokens.drain(at + 1..at + 3);
        } else if is_word(&second.token, "LOOP")
            && is_word(&third.token, "JOIN")
            && is_any(&["INNER", "OUTER", "LEFT"])
        {
            let start = at.saturating_sub(is_any(&["OUTER"]).into());
            // Its spelling is reserved, so that it is never taken for an alias.
            tokens[at + 1].token = Token::Word(Word {
                value: "JOIN".into(),
                quote_style: None,
                keyword: Keyword::GLOBAL,
            });
            tokens[start..at + 2].rotate_right(1);
        } else if is_any(&["TABLESAMPLE"]) {
            at += move_sample(&mut tokens[at..]).unwrap_or(0);
        }
        at += 1;
    }
}

/// Gives the number of tokens that are now before TABLESAMPLE.
fn move_sample(tokens: &mut [TokenWithSpan]) -> Option<usize> {
    let sample = after_parentheses(tokens, 0)?;
    if !is_word(&tokens.get(sample)?.token, "WITH") {
        return None;
    }
    let end = after_parentheses(tokens, sample)?;
    tokens[..end].rotate_left(sample);
    Some(end - sample)
}

/// The position after the first parentheses from `start` on.
fn after_parentheses(tokens: &[TokenWithSpan], start: usize) -> Option<usize> {
    let mut depth = 0;
    let end = tokens[start..].iter().position(|next| {
        depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
        depth == 0 && next.token == Token::RParen
    })?;
    Some(start + end + 1)
}
