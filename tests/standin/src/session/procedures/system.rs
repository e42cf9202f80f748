//! The procedures that have nothing to do with capture.

use std::sync::atomic::Ordering;

use super::procedure::{Arguments, Procedure};
use crate::error::Result;
use crate::schema;
use crate::session::state::Session;
use crate::syntax::ast::Name;
use crate::syntax::name_in_string;

pub static PROCEDURES: [Procedure; 2] = [
    Procedure {
        name: "sp_configure",
        parameters: "configname varchar(35), configvalue int",
        run: configure,
    },
    Procedure {
        name: "sp_rename",
        parameters: "objname nvarchar(1035), newname sysname, objtype varchar(13)?",
        run: rename,
    },
];

fn configure(session: &mut Session, arguments: &Arguments) -> Result<()> {
    if !session.context()?.rights.is_sysadmin {
        bail!(
            15247,
            "User does not have permission to perform this action."
        );
    }
    let option = arguments.required_text("configname")?.to_ascii_lowercase();
    match (option.as_str(), arguments.number("configvalue")) {
        ("max text repl size" | "max text repl size (b)", Some(limit @ -1..)) => session
            .server
            .replicated_text_limit
            .store(limit, Ordering::Relaxed),
        ("show advanced options", Some(0 | 1)) => {}
        _ => unsupported!("this setting of '{option}'"),
    }
    Ok(())
}

/// The new name is taken as it is, brackets and dots included.
fn rename(session: &mut Session, arguments: &Arguments) -> Result<()> {
    let (old, new_name) = (
        arguments.required_text("objname")?,
        arguments.required_text("newname")?,
    );
    let name = name_in_string(old)
        .ok_or_else(|| error!(15253, "Syntax error parsing SQL identifier '{old}'."))?;
    let owner = Name(name.0[..name.0.len() - 1].into());
    session.edit(|editor| {
        match arguments
            .text("objtype")
            .map(str::to_ascii_uppercase)
            .as_deref()
        {
            None if editor.context.table(&name).is_err()
                && editor.context.table(&owner).is_ok() =>
            {
                schema::rename_column(editor, &owner, name.object(), new_name)
            }
            None | Some("OBJECT") => schema::rename_table(editor, &name, new_name),
            Some("COLUMN") => schema::rename_column(editor, &owner, name.object(), new_name),
            Some(kind) => unsupported!("renaming an object of type {kind}"),
        }
    })
}
