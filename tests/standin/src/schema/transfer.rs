//! ALTER SCHEMA TRANSFER.

use super::Editor;
use crate::catalog::security::Securable;
use crate::catalog::{Object, Table};
use crate::error::Result;
use crate::syntax::ast::Name;

/// The table keeps its id, its capture instances and its tracking, but loses what was granted on it.
pub(super) fn transfer(editor: &mut Editor, name: &Name, schema: &str) -> Result<()> {
    let (table, context) = (editor.alterable(name, 15151)?, editor.context.clone());
    let may_alter = |&id: &i32| context.rights.has("ALTER", &[Securable::Schema(id)]);
    let found = context.catalog().schema_id(schema).filter(may_alter);
    let Some(schema) =
        found.filter(|_| !name.is_temporary() && context.rights.has_on("CONTROL", &table))
    else {
        bail!(
            15151,
            "Cannot move '{name}' to the schema '{schema}', because it does not exist or you do not have permission."
        );
    };
    if context.catalog().has_policy_on(table.id) {
        bail!(15348, "Cannot transfer a schemabound object.");
    }
    if context.catalog().children_of(table.id).next().is_some() {
        unsupported!("moving a table that has a trigger or a foreign key");
    }
    let catalog = editor.catalog();
    catalog.remove_name(table.schema, &table.name);
    if catalog
        .add_name(schema, &table.name, Object::Table(table.id))
        .is_err()
    {
        bail!(
            15530,
            "The object with name \"{}\" already exists.",
            table.name
        );
    }
    catalog.security.grants.retain(|grant| !matches!(grant.on, Securable::Object(id) | Securable::Column(id, _) if id == table.id));
    editor.replace(Table { schema, ..table });
    Ok(())
}
