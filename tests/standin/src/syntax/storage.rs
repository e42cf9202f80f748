//! Statements about partitions, switches and rebuilds.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

pub fn storage_change(cursor: &mut Cursor) -> Result<Option<StorageChange>> {
    Ok(Some(if cursor.take("CREATE PARTITION FUNCTION") {
        partition_function(cursor)?
    } else if cursor.take("CREATE PARTITION SCHEME") {
        let name = cursor.identifier()?;
        cursor.expect("AS PARTITION")?;
        let function = cursor.identifier()?;
        cursor.expect("ALL TO")?;
        cursor.enclosed(|cursor| only_filegroup(&cursor.identifier()?))?;
        StorageChange::CreateScheme { name, function }
    } else if cursor.take("ALTER PARTITION SCHEME") {
        let name = cursor.identifier()?;
        cursor.expect("NEXT USED")?;
        only_filegroup(&cursor.identifier()?)?;
        StorageChange::PrepareScheme(name)
    } else if cursor.take("ALTER PARTITION FUNCTION") {
        let function = cursor.identifier()?;
        cursor.enclosed(|_| Ok(()))?;
        StorageChange::MoveBoundary {
            function,
            splits: cursor.expect_one(&[("SPLIT RANGE", true), ("MERGE RANGE", false)])?,
            boundary: cursor.enclosed(Cursor::boxed_expr)?,
        }
    } else if cursor.take("ALTER INDEX") {
        let index = (!cursor.take("ALL"))
            .then(|| cursor.identifier())
            .transpose()?;
        cursor.expect("ON")?;
        StorageChange::MaintainIndex {
            index,
            table: cursor.name()?,
            rebuilds: cursor.expect_one(&[("REBUILD", true), ("REORGANIZE", false)])?,
        }
    } else {
        return Ok(None);
    }))
}

/// What can follow `ALTER TABLE table`.
pub fn table_change(cursor: &mut Cursor, table: &Name) -> Result<Option<StorageChange>> {
    if cursor.take("REBUILD") {
        return Ok(Some(StorageChange::RebuildTable(table.clone())));
    }
    let side = |cursor: &mut Cursor, table| {
        let partition = cursor.after("PARTITION", Cursor::boxed_expr);
        partition.map(|partition| SwitchSide { table, partition })
    };
    cursor.after("SWITCH", |cursor| {
        let from = side(cursor, table.clone())?;
        cursor.expect("TO")?;
        let target = cursor.name()?;
        Ok(StorageChange::Switch {
            from,
            to: side(cursor, target)?,
        })
    })
}

/// `ON scheme(column)` or `ON [PRIMARY]`.
pub fn placement(cursor: &mut Cursor) -> Result<Option<Placement>> {
    cursor.after("ON", |cursor| {
        let name = cursor.identifier()?;
        if *cursor.peek(0) != Token::LParen {
            return only_filegroup(&name).map(|()| Placement::Primary);
        }
        let column = cursor.enclosed(Cursor::identifier)?;
        Ok(Placement::Scheme { name, column })
    })
}

fn only_filegroup(name: &str) -> Result<()> {
    if !name.eq_ignore_ascii_case("PRIMARY") {
        unsupported!("filegroups");
    }
    Ok(())
}

fn partition_function(cursor: &mut Cursor) -> Result<StorageChange> {
    let (name, declaration) = (
        cursor.identifier()?,
        cursor.enclosed(Cursor::type_declaration)?,
    );
    cursor.expect("AS RANGE")?;
    let is_right = cursor.choose(&[("LEFT", false), ("RIGHT", true)]) == Some(true);
    cursor.expect("FOR VALUES")?;
    Ok(StorageChange::CreateFunction {
        name,
        declaration,
        is_right,
        boundaries: cursor.arguments(Cursor::expr)?,
    })
}
