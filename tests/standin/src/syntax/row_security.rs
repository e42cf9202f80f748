//! Security policies, and the inline functions that they call.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

pub fn row_security_change(
    cursor: &mut Cursor,
    is_first: bool,
) -> Result<Option<RowSecurityChange>> {
    Ok(Some(if cursor.take("CREATE FUNCTION") {
        if !is_first {
            bail!(
                111,
                "'CREATE FUNCTION' must be the first statement in a query batch."
            );
        }
        function(cursor)?
    } else if let Some(is_new) = cursor.choose(&[
        ("CREATE SECURITY POLICY", true),
        ("ALTER SECURITY POLICY", false),
    ]) {
        policy(cursor, is_new)?
    } else if let Some(is_policy) =
        cursor.choose(&[("DROP SECURITY POLICY", true), ("DROP FUNCTION", false)])
    {
        RowSecurityChange::Drop {
            is_policy,
            if_exists: cursor.take("IF EXISTS"),
            name: cursor.name()?,
        }
    } else {
        return Ok(None);
    }))
}

fn function(cursor: &mut Cursor) -> Result<RowSecurityChange> {
    let name = cursor.name()?;
    let parameters = cursor.arguments(|cursor| {
        if !cursor.sees_variable() {
            return Err(cursor.unexpected());
        }
        let name = cursor.identifier()?;
        cursor.take("AS");
        Ok((name, cursor.type_declaration()?))
    })?;
    cursor.expect("RETURNS TABLE WITH SCHEMABINDING")?;
    cursor.take("AS");
    cursor.expect("RETURN")?;
    let query = cursor.parser.parse_query()?;
    // The definition takes up the whole batch.
    cursor.take_token(Token::SemiColon);
    if !cursor.at_end() {
        return Err(cursor.unexpected());
    }
    Ok(RowSecurityChange::CreateFunction {
        name,
        parameters,
        query,
    })
}

fn policy(cursor: &mut Cursor, is_new: bool) -> Result<RowSecurityChange> {
    let name = cursor.name()?;
    let has_filters = cursor.sees("ADD") || cursor.sees("DROP FILTER");
    let filters = if has_filters {
        cursor.list(filter)?
    } else {
        Vec::new()
    };
    // ALTER changes either the filters or the state.
    let state = if is_new || !has_filters {
        cursor.after("WITH", |cursor| cursor.enclosed(state))?
    } else {
        None
    };
    Ok(RowSecurityChange::Policy {
        name,
        is_new,
        filters,
        state,
    })
}

fn state(cursor: &mut Cursor) -> Result<bool> {
    cursor.expect("STATE")?;
    cursor.expect_token(Token::Eq)?;
    cursor.on_or_off()
}

fn filter(cursor: &mut Cursor) -> Result<FilterChange> {
    let adds = cursor.expect_one(&[
        ("ADD FILTER PREDICATE", true),
        ("DROP FILTER PREDICATE", false),
    ])?;
    let call = if adds {
        Some((cursor.name()?, cursor.arguments(Cursor::expr)?))
    } else {
        None
    };
    cursor.expect("ON")?;
    Ok(FilterChange {
        table: cursor.name()?,
        call,
    })
}
