//! T-SQL for sqlparser: the real reserved words, and no other dialect's special forms.

use std::any::TypeId;

use sqlparser::ast::{CastKind, DataType, Expr, Ident, ObjectName};
use sqlparser::dialect::{Dialect, MsSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Word};

const RESERVED: &str = "ADD ALL ALTER AND ANY AS ASC AUTHORIZATION BACKUP BEGIN BETWEEN BREAK \
    BROWSE BULK BY CASCADE CASE CHECK CHECKPOINT CLOSE CLUSTERED COALESCE COLLATE COLUMN COMMIT \
    COMPUTE CONSTRAINT CONTAINS CONTINUE CONVERT CREATE CROSS CURRENT CURRENT_DATE CURRENT_TIME \
    CURRENT_TIMESTAMP CURRENT_USER CURSOR DATABASE DBCC DEALLOCATE DECLARE DEFAULT DELETE DENY \
    DESC DISTINCT DISTRIBUTED DOUBLE DROP ELSE END ERRLVL ESCAPE EXCEPT EXEC EXECUTE EXISTS EXIT \
    EXTERNAL FETCH FILE FILLFACTOR FOR FOREIGN FREETEXT FROM FULL FUNCTION GOTO GRANT GROUP HAVING \
    HOLDLOCK IDENTITY IDENTITY_INSERT IDENTITYCOL IF IN INDEX INNER INSERT INTERSECT INTO IS JOIN \
    KEY KILL LEFT LIKE LINENO MERGE NATIONAL NOCHECK NONCLUSTERED NOT NULL NULLIF OF OFF OFFSETS \
    ON OPEN OPTION OR ORDER OUTER OVER PERCENT PIVOT PLAN PRIMARY PRINT PROC PROCEDURE PUBLIC \
    RAISERROR READ READTEXT RECONFIGURE REFERENCES REPLICATION RESTORE RESTRICT RETURN REVERT \
    REVOKE RIGHT ROLLBACK ROWCOUNT ROWGUIDCOL RULE SAVE SCHEMA SELECT SESSION_USER SET SETUSER \
    SHUTDOWN SOME STATISTICS SYSTEM_USER TABLE TABLESAMPLE TEXTSIZE THEN TO TOP TRAN TRANSACTION \
    TRIGGER TRUNCATE TRY_CONVERT UNION UNIQUE UNPIVOT UPDATE UPDATETEXT USE USER VALUES VARYING \
    VIEW WAITFOR WHEN WHERE WHILE WITH WRITETEXT";

pub fn is_reserved(word: &Word) -> bool {
    static WORDS: std::sync::LazyLock<std::collections::HashSet<&str>> =
        std::sync::LazyLock::new(|| RESERVED.split(' ').collect());
    word.quote_style.is_none() && WORDS.contains(word.value.to_ascii_uppercase().as_str())
}

pub fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

/// A type as written, such as `decimal(9,2)`.
pub fn type_declaration(parser: &mut Parser) -> Result<String, ParserError> {
    let mut declaration = super::Name::from(&parser.parse_object_name(false)?).to_string();
    if declaration.eq_ignore_ascii_case("double") && parser.parse_keyword(Keyword::PRECISION) {
        return Ok("float".into());
    }
    if parser.consume_token(&Token::LParen) {
        let arguments =
            parser.parse_comma_separated(|parser| Ok(parser.next_token().to_string()))?;
        parser.expect_token(&Token::RParen)?;
        declaration += &format!("({})", arguments.join(","));
    }
    Ok(declaration)
}

fn data_type(parser: &mut Parser) -> Result<DataType, ParserError> {
    Ok(DataType::Custom(
        vec![Ident::new(type_declaration(parser)?)].into(),
        Vec::new(),
    ))
}

fn cast(parser: &mut Parser, kind: CastKind) -> Result<Expr, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword(Keyword::AS)?;
    let data_type = data_type(parser)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast {
        kind,
        expr,
        data_type,
        format: None,
    })
}

fn convert(parser: &mut Parser, is_try: bool) -> Result<Expr, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let data_type = Some(data_type(parser)?);
    parser.expect_token(&Token::Comma)?;
    let expr = Box::new(parser.parse_expr()?);
    let styles = if parser.consume_token(&Token::Comma) {
        vec![parser.parse_expr()?]
    } else {
        Vec::new()
    };
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Convert {
        is_try,
        expr,
        data_type,
        charset: None,
        target_before_value: true,
        styles,
    })
}

#[derive(Debug)]
pub struct TransactSql;

impl Dialect for TransactSql {
    fn dialect(&self) -> TypeId {
        TypeId::of::<MsSqlDialect>()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        MsSqlDialect {}.is_delimited_identifier_start(c)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        MsSqlDialect {}.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        MsSqlDialect {}.is_identifier_part(c)
    }

    fn supports_eq_alias_assignment(&self) -> bool {
        true
    }

    fn supports_boolean_literals(&self) -> bool {
        false
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_object_name_double_dot_notation(&self) -> bool {
        true
    }

    fn is_select_item_alias(
        &self,
        _explicit: bool,
        _keyword: &Keyword,
        parser: &mut Parser,
    ) -> bool {
        !matches!(&parser.get_current_token().token, Token::Word(word) if is_reserved(word))
    }

    fn is_table_factor_alias(
        &self,
        explicit: bool,
        keyword: &Keyword,
        parser: &mut Parser,
    ) -> bool {
        self.is_select_item_alias(explicit, keyword, parser)
    }

    /// Every word is a plain name or a plain call, unless T-SQL itself says otherwise.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Token::Word(word) = parser.peek_token_ref().token.clone() else {
            return None;
        };
        let is_call = parser.peek_nth_token_ref(1).token == Token::LParen;
        let upper = if word.quote_style.is_none() {
            word.value.to_ascii_uppercase()
        } else {
            String::new()
        };
        if matches!(upper.as_str(), "CASE" | "NOT" | "EXISTS" | "NULL") {
            return None;
        }
        let is_value = !is_reserved(&word)
            || matches!(
                upper.as_str(),
                "DEFAULT" | "HOLDLOCK" | "CURRENT_TIMESTAMP" | "CURRENT_USER" | "SYSTEM_USER"
            )
            || (is_call
                && matches!(
                    upper.as_str(),
                    "COALESCE" | "NULLIF" | "LEFT" | "RIGHT" | "INDEX" | "CONVERT" | "TRY_CONVERT"
                ));
        if !is_value {
            return Some(parser.expected("an expression", parser.peek_token()));
        }
        let name = word.into_ident(parser.next_token().span);
        Some(match upper.as_str() {
            _ if !is_call || name.value.starts_with('@') => Ok(Expr::Identifier(name)),
            "CAST" => cast(parser, CastKind::Cast),
            "TRY_CAST" => cast(parser, CastKind::TryCast),
            "CONVERT" => convert(parser, false),
            "TRY_CONVERT" => convert(parser, true),
            _ => parser.parse_function(ObjectName::from(vec![name])),
        })
    }
}
