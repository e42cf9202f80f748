//! Statements about databases, logins and permissions.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::ast::*;
use super::cursor::Cursor;
use crate::error::Result;

impl Cursor<'_> {
    pub fn security_change(&mut self) -> Result<Option<SecurityChange>> {
        Ok(Some(if self.take("CREATE USER") {
            let name = self.identifier()?;
            let login = if self.take("FOR LOGIN") || self.take("FROM LOGIN") {
                self.identifier()?
            } else {
                name.clone()
            };
            SecurityChange::CreateUser { name, login }
        } else if self.take("CREATE ROLE") {
            SecurityChange::CreateRole(self.identifier()?)
        } else if self.take("DROP USER") || self.take("DROP ROLE") {
            SecurityChange::DropPrincipal(self.identifier()?)
        } else if self.take("ALTER ROLE") {
            let role = self.identifier()?;
            let joins = self.expect_one(&[("ADD MEMBER", true), ("DROP MEMBER", false)])?;
            SecurityChange::Membership {
                role,
                joins,
                member: self.identifier()?,
            }
        } else if let Some(granted) = self.choose(&[
            ("GRANT", Some(true)),
            ("DENY", Some(false)),
            ("REVOKE", None),
        ]) {
            let permissions = self.list(Self::permission)?;
            let on = self
                .after("ON", Self::securable)?
                .unwrap_or(SecurableName::Database);
            self.expect_one(&[("TO", ()), ("FROM", ())])?;
            let grantees = self.list(|cursor| {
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

    fn permission(&mut self) -> Result<String> {
        let known = crate::catalog::security::PERMISSIONS;
        self.expect_one(&known.map(|name| (name, name)))
            .map(Into::into)
    }

    fn securable(&mut self) -> Result<SecurableName> {
        let class = if *self.peek(1) == Token::DoubleColon {
            self.keyword()?
        } else {
            "OBJECT".into()
        };
        self.take_token(Token::DoubleColon);
        match class.as_str() {
            "OBJECT" => self.name().map(SecurableName::Object),
            "SCHEMA" => self.identifier().map(SecurableName::Schema),
            "DATABASE" => self.identifier().map(|_| SecurableName::Database),
            _ => unsupported!("permissions on a {class}"),
        }
    }

    pub fn administration(&mut self) -> Result<Option<Administration>> {
        Ok(Some(if self.take("CREATE LOGIN") {
            Administration::CreateLogin {
                name: self.identifier()?,
                password: self.password()?,
            }
        } else if self.take("ALTER LOGIN") {
            Administration::ChangePassword {
                name: self.identifier()?,
                password: self.password()?,
            }
        } else if self.take("DROP LOGIN") {
            Administration::DropLogin(self.identifier()?)
        } else if self.take("CREATE DATABASE") {
            Administration::CreateDatabase {
                name: self.identifier()?,
                collation: self.after("COLLATE", Self::identifier)?,
            }
        } else if self.take("DROP DATABASE") {
            Administration::DropDatabase {
                if_exists: self.take("IF EXISTS"),
                name: self.identifier()?,
            }
        } else if self.take("ALTER DATABASE") {
            let name = if self.take("CURRENT") {
                None
            } else {
                Some(self.identifier()?)
            };
            self.expect("SET")?;
            Administration::AlterDatabase {
                name,
                option: self.database_option()?,
                evicts: self.take("WITH ROLLBACK IMMEDIATE"),
            }
        } else if self.take("BACKUP DATABASE") {
            Administration::Backup {
                name: self.identifier()?,
                device: self.device("TO DISK")?,
            }
        } else if self.take("RESTORE DATABASE") {
            Administration::Restore {
                name: self.identifier()?,
                device: self.device("FROM DISK")?,
            }
        } else if self.take("KILL") {
            Administration::Kill(self.integer()?)
        } else if self.take("RECONFIGURE WITH OVERRIDE")
            || self.take("RECONFIGURE")
            || self.take("CHECKPOINT")
        {
            Administration::Settle
        } else {
            return Ok(None);
        }))
    }

    fn password(&mut self) -> Result<String> {
        self.expect("WITH PASSWORD")?;
        self.expect_token(Token::Eq)?;
        let password = self.string()?;
        while self.take_token(Token::Comma) {
            self.expect_one(&[("CHECK_POLICY", ()), ("CHECK_EXPIRATION", ())])?;
            self.expect_token(Token::Eq)?;
            self.on_or_off()?;
        }
        Ok(password)
    }

    fn device(&mut self, introduction: &str) -> Result<Box<Expr>> {
        self.expect(introduction)?;
        self.expect_token(Token::Eq)?;
        let device = self.expr()?;
        let options = [
            "INIT",
            "FORMAT",
            "COPY_ONLY",
            "REPLACE",
            "RECOVERY",
            "KEEP_CDC",
        ]
        .map(|option| (option, ()));
        self.after("WITH", |cursor| {
            cursor.list(|cursor| cursor.expect_one(&options))
        })?;
        Ok(Box::new(device))
    }

    fn database_option(&mut self) -> Result<DatabaseOption> {
        if self.take("ALLOW_SNAPSHOT_ISOLATION") {
            self.on_or_off().map(DatabaseOption::AllowSnapshot)
        } else if self.take("READ_COMMITTED_SNAPSHOT") {
            self.on_or_off().map(DatabaseOption::ReadCommittedSnapshot)
        } else if self.take("CHANGE_TRACKING") {
            self.expect_token(Token::Eq)?;
            self.on_or_off()?
                .then(|| self.retention())
                .transpose()
                .map(DatabaseOption::Tracking)
        } else {
            self.expect_one(&[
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

    fn retention(&mut self) -> Result<Retention> {
        let mut retention = Retention {
            period: 2,
            unit: 3,
            auto_cleanup: true,
        };
        if *self.peek(0) == Token::LParen {
            self.parenthesised(|cursor| {
                let is_period =
                    cursor.expect_one(&[("CHANGE_RETENTION", true), ("AUTO_CLEANUP", false)])?;
                cursor.expect_token(Token::Eq)?;
                if is_period {
                    retention.period = cursor.integer()?;
                    retention.unit =
                        cursor.expect_one(&[("MINUTES", 1), ("HOURS", 2), ("DAYS", 3)])?;
                } else {
                    retention.auto_cleanup = cursor.on_or_off()?;
                }
                Ok(())
            })?;
        }
        Ok(retention)
    }
}
