//! Statements about databases, logins and permissions.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

/// The permissions that can be granted. Longer names come before those that they start with.
const PERMISSIONS: [&str; 18] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "EXECUTE",
    "ALTER",
    "CONTROL",
    "CONNECT",
    UNMASK,
    "REFERENCES",
    "CREATE TABLE",
    "CREATE VIEW",
    "VIEW DEFINITION",
    "VIEW CHANGE TRACKING",
    "VIEW DATABASE STATE",
    "VIEW DATABASE PERFORMANCE STATE",
    VIEW_SERVER_STATE,
    VIEW_ANY_DATABASE,
];

pub fn security_change(cursor: &mut Cursor) -> Result<Option<SecurityChange>> {
    Ok(Some(if cursor.take("CREATE USER") {
        let name = cursor.identifier()?;
        let login = if cursor.take("FOR LOGIN") || cursor.take("FROM LOGIN") {
            cursor.identifier()?
        } else {
            name.clone()
        };
        SecurityChange::CreateUser { name, login }
    } else if cursor.take("CREATE ROLE") {
        SecurityChange::CreateRole(cursor.identifier()?)
    } else if cursor.take("DROP USER") || cursor.take("DROP ROLE") {
        SecurityChange::DropPrincipal(cursor.identifier()?)
    } else if cursor.take("ALTER ROLE") {
        let role = cursor.identifier()?;
        let joins = cursor.expect_one(&[("ADD MEMBER", true), ("DROP MEMBER", false)])?;
        SecurityChange::Membership {
            role,
            joins,
            member: cursor.identifier()?,
        }
    } else if let Some(granted) = cursor.choose(&[
        ("GRANT", Some(true)),
        ("DENY", Some(false)),
        ("REVOKE", None),
    ]) {
        let permissions = cursor.list(permission)?;
        let on = cursor
            .after("ON", securable)?
            .unwrap_or(SecurableName::Database);
        cursor.expect_one(&[("TO", ()), ("FROM", ())])?;
        let grantees = cursor.list(|cursor| {
            if cursor.take("PUBLIC") {
                Ok("public".into())
            } else {
                cursor.identifier()
            }
        })?;
        SecurityChange::Permit {
            granted,
            permissions,
            on,
            grantees,
        }
    } else {
        return Ok(None);
    }))
}

fn permission(cursor: &mut Cursor) -> Result<String> {
    cursor
        .expect_one(&PERMISSIONS.map(|name| (name, name)))
        .map(Into::into)
}

fn securable(cursor: &mut Cursor) -> Result<SecurableName> {
    let class = if *cursor.peek(1) == Token::DoubleColon {
        cursor.keyword()?
    } else {
        "OBJECT".into()
    };
    cursor.take_token(Token::DoubleColon);
    match class.as_str() {
        "OBJECT" => {
            let name = cursor.name()?;
            if !cursor.take_token(Token::LParen) {
                return Ok(SecurableName::Object(name));
            }
            let column = cursor.identifier()?;
            cursor.expect_token(Token::RParen)?;
            Ok(SecurableName::Column(name, column))
        }
        "SCHEMA" => cursor.identifier().map(SecurableName::Schema),
        "DATABASE" => cursor.identifier().map(|_| SecurableName::Database),
        _ => unsupported!("permissions on a {class}"),
    }
}

pub fn administration(cursor: &mut Cursor) -> Result<Option<Administration>> {
    Ok(Some(if cursor.take("CREATE LOGIN") {
        Administration::CreateLogin {
            name: cursor.identifier()?,
            password: password(cursor)?,
        }
    } else if cursor.take("ALTER LOGIN") {
        Administration::ChangePassword {
            name: cursor.identifier()?,
            password: password(cursor)?,
        }
    } else if cursor.take("DROP LOGIN") {
        Administration::DropLogin(cursor.identifier()?)
    } else if cursor.take("CREATE DATABASE") {
        Administration::CreateDatabase {
            name: cursor.identifier()?,
            collation: cursor.after("COLLATE", Cursor::identifier)?,
        }
    } else if cursor.take("DROP DATABASE") {
        Administration::DropDatabase {
            if_exists: cursor.take("IF EXISTS"),
            name: cursor.identifier()?,
        }
    } else if cursor.take("ALTER DATABASE") {
        let name = if cursor.take("CURRENT") {
            None
        } else {
            Some(cursor.identifier()?)
        };
        cursor.expect("SET")?;
        Administration::AlterDatabase {
            name,
            option: database_option(cursor)?,
            evicts: cursor.take("WITH ROLLBACK IMMEDIATE"),
        }
    } else if cursor.take("BACKUP DATABASE") {
        Administration::Backup {
            name: cursor.identifier()?,
            device: device(cursor, "TO DISK")?,
        }
    } else if cursor.take("RESTORE DATABASE") {
        Administration::Restore {
            name: cursor.identifier()?,
            device: device(cursor, "FROM DISK")?,
        }
    } else if cursor.take("KILL") {
        Administration::Kill(cursor.integer()?)
    } else if cursor.take("RECONFIGURE WITH OVERRIDE") || cursor.take("RECONFIGURE") {
        Administration::Reconfigure
    } else if cursor.take("CHECKPOINT") {
        Administration::Checkpoint
    } else {
        return Ok(None);
    }))
}

fn password(cursor: &mut Cursor) -> Result<String> {
    cursor.expect("WITH PASSWORD")?;
    cursor.expect_token(Token::Eq)?;
    let password = cursor.string()?;
    while cursor.take_token(Token::Comma) {
        cursor.expect_one(&[("CHECK_POLICY", ()), ("CHECK_EXPIRATION", ())])?;
        cursor.expect_token(Token::Eq)?;
        cursor.on_or_off()?;
    }
    Ok(password)
}

fn device(cursor: &mut Cursor, introduction: &str) -> Result<Box<Expr>> {
    cursor.expect(introduction)?;
    cursor.expect_token(Token::Eq)?;
    let device = cursor.expr()?;
    let options = [
        "INIT",
        "FORMAT",
        "COPY_ONLY",
        "REPLACE",
        "RECOVERY",
        "KEEP_CDC",
    ]
    .map(|option| (option, ()));
    cursor.after("WITH", |cursor| {
        cursor.list(|cursor| cursor.expect_one(&options))
    })?;
    Ok(Box::new(device))
}

fn database_option(cursor: &mut Cursor) -> Result<DatabaseOption> {
    if cursor.take("ALLOW_SNAPSHOT_ISOLATION") {
        cursor.on_or_off().map(DatabaseOption::AllowSnapshot)
    } else if cursor.take("READ_COMMITTED_SNAPSHOT") {
        cursor
            .on_or_off()
            .map(DatabaseOption::ReadCommittedSnapshot)
    } else if cursor.take("CHANGE_TRACKING") {
        cursor.expect_token(Token::Eq)?;
        cursor
            .on_or_off()?
            .then(|| retention(cursor))
            .transpose()
            .map(DatabaseOption::Tracking)
    } else {
        cursor.expect_one(&[
            ("SINGLE_USER", DatabaseOption::SingleUser(true)),
            ("MULTI_USER", DatabaseOption::SingleUser(false)),
            ("ONLINE", DatabaseOption::Online(true)),
            ("OFFLINE", DatabaseOption::Online(false)),
            ("READ_ONLY", DatabaseOption::ReadOnly(true)),
            ("READ_WRITE", DatabaseOption::ReadOnly(false)),
            ("RECOVERY FULL", DatabaseOption::Recovery(1)),
            ("RECOVERY SIMPLE", DatabaseOption::Recovery(3)),
        ])
    }
}

fn retention(cursor: &mut Cursor) -> Result<Retention> {
    let mut retention = Retention {
        period: 2,
        unit: 3,
        auto_cleanup: true,
    };
    if *cursor.peek(0) == Token::LParen {
        cursor.parenthesised(|cursor| {
            let is_period =
                cursor.expect_one(&[("CHANGE_RETENTION", true), ("AUTO_CLEANUP", false)])?;
            cursor.expect_token(Token::Eq)?;
            if is_period {
                retention.period = cursor.integer()?;
                retention.unit = cursor.expect_one(&[("MINUTES", 1), ("HOURS", 2), ("DAYS", 3)])?;
            } else {
                retention.auto_cleanup = cursor.on_or_off()?;
            }
            Ok(())
        })?;
    }
    Ok(retention)
}
