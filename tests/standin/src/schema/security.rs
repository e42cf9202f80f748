//! Users, roles and grants.

use super::Editor;
use crate::catalog::security::{Grant, Principal, Securable};
use crate::error::{Result, SqlError};
use crate::server::MASTER;
use crate::syntax::ast::{
    SecurableName, SecurityChange, UNMASK, VIEW_ANY_DATABASE, VIEW_SERVER_STATE,
};

fn not_found(kind: &str, name: impl std::fmt::Display) -> SqlError {
    error!(
        15151,
        "Cannot find the {kind} '{name}', because it does not exist or you do not have permission."
    )
}

pub fn secure(editor: &mut Editor, change: &SecurityChange) -> Result<()> {
    if !editor.context.rights.is_owner() {
        bail!(
            15247,
            "User does not have permission to perform this action."
        );
    }
    match change {
        SecurityChange::CreateUser { name, login } => {
            let account = editor.context.server.account(login).ok_or_else(|| {
                error!(
                    15007,
                    "'{login}' is not a valid login or you do not have permission."
                )
            })?;
            add_principal(editor, name, Some(account.name))
        }
        SecurityChange::CreateRole(name) => add_principal(editor, name, None),
        SecurityChange::DropPrincipal(name) => {
            let name = principal(editor, name)?;
            let security = &mut editor.catalog().security;
            security
                .principals
                .retain(|principal| principal.name != name);
            security
                .principals
                .iter_mut()
                .for_each(|principal| principal.roles.retain(|role| *role != name));
            security.grants.retain(|grant| grant.grantee != name);
            Ok(())
        }
        SecurityChange::Membership {
            role,
            member,
            joins,
        } => {
            let (role, member) = (principal(editor, role)?, principal(editor, member)?);
            for principal in editor
                .catalog()
                .security
                .principals
                .iter_mut()
                .filter(|principal| principal.name == member)
            {
                principal.roles.retain(|known| *known != role);
                principal.roles.extend(joins.then(|| role.clone()));
            }
            Ok(())
        }
        SecurityChange::Permit {
            granted,
            permissions,
            on,
            grantees,
        } => {
            let on = securable(editor, on)?;
            let mut pairs = grantees.iter().flat_map(|grantee| {
                permissions
                    .iter()
                    .map(move |permission| (grantee, permission))
            });
            pairs.try_for_each(|(grantee, permission)| {
                permit(editor, grantee, permission, on, *granted)
            })
        }
    }
}

/// The name as it was created.
fn principal(editor: &Editor, name: &str) -> Result<String> {
    let principal = editor.context.catalog().security.principal(name);
    principal
        .map(|principal| principal.name.clone())
        .ok_or_else(|| not_found("user or role", name))
}

fn add_principal(editor: &mut Editor, name: &str, login: Option<String>) -> Result<()> {
    if principal(editor, name).is_ok() {
        bail!(
            15023,
            "User, group, or role '{name}' already exists in the current database."
        );
    }
    editor.catalog().security.principals.push(Principal {
        name: name.into(),
        login,
        roles: Vec::new(),
    });
    Ok(())
}

fn securable(editor: &Editor, name: &SecurableName) -> Result<Securable> {
    let catalog = editor.context.catalog();
    match name {
        SecurableName::Database => Ok(Securable::Database),
        SecurableName::Schema(name) => catalog
            .schema_id(name)
            .map(Securable::Schema)
            .ok_or_else(|| not_found("schema", name)),
        SecurableName::Object(name) => catalog
            .find(name)
            .map(|object| Securable::Object(object.id()))
            .ok_or_else(|| not_found("object", name)),
        SecurableName::Column(name, column) => {
            let table = catalog
                .find_table(name)
                .ok_or_else(|| not_found("object", name))?;
            let at = table.position(column, catalog.collation)?;
            Ok(Securable::Column(table.id, table.columns[at].id))
        }
    }
}

fn permit(
    editor: &mut Editor,
    grantee: &str,
    permission: &str,
    on: Securable,
    granted: Option<bool>,
) -> Result<()> {
    if [VIEW_SERVER_STATE, VIEW_ANY_DATABASE].contains(&permission) {
        if !editor.context.database.is_named(MASTER) {
            bail!(
                4621,
                "Permissions at the server scope can only be granted when the current database is master"
            );
        }
        return editor
            .context
            .server
            .change_account(grantee, |account| match permission {
                VIEW_SERVER_STATE => account.views_server_state = granted == Some(true),
                _ => account.views_any_database = granted != Some(false),
            });
    }
    if permission != UNMASK && matches!(on, Securable::Column(..)) {
        unsupported!("{permission} on a column");
    }
    if permission == UNMASK
        && on != Securable::Database
        && editor.context.server.release().precedes_2022()
    {
        bail!(102, "Incorrect syntax near 'UNMASK'.");
    }
    let grantee = principal(editor, grantee)?;
    let grants = &mut editor.catalog().security.grants;
    grants.retain(|grant| {
        grant.grantee != grantee || grant.permission != permission || grant.on != on
    });
    grants.extend(granted.map(|granted| Grant {
        grantee,
        permission: permission.into(),
        on,
        granted,
    }));
    Ok(())
}
