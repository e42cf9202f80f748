//! Making and dropping views and triggers, and what all modules share.

use std::sync::Arc;

use sqlparser::ast::Query;

use super::{Editor, tables};
use crate::catalog::module::{Body, Module, Trigger};
use crate::catalog::security::Securable;
use crate::catalog::{Object, Table, TableKind};
use crate::error::Result;
use crate::syntax::ast::{Name, TriggerDefinition};

pub(super) fn find(editor: &Editor, name: &Name) -> Option<Module> {
    let catalog = &editor.snapshot.catalog;
    catalog.modules.get(&catalog.find(name)?.id()).cloned()
}

/// `body` is given the new module's id.
pub(super) fn add(
    editor: &mut Editor,
    schema: i32,
    name: &str,
    body: impl FnOnce(i32) -> Body,
) -> Result<()> {
    let now = editor.now;
    let catalog = editor.catalog();
    let id = catalog.next_id();
    catalog.add_name(schema, name, Object::Module(id))?;
    catalog.modules.insert(
        id,
        Module {
            id,
            schema,
            name: name.into(),
            created: now,
            modified: now,
            body: body(id),
        },
    );
    Ok(())
}

/// `kind` is its `type` in `sys.objects`.
pub(super) fn drop_module(
    editor: &mut Editor,
    name: &Name,
    kind: &str,
    if_exists: bool,
) -> Result<()> {
    editor.context.require_local(name)?;
    let may_drop = |module: &Module| {
        let owner = Securable::Object(module.parent().unwrap_or(module.id));
        let permission = if module.parent().is_some() {
            "ALTER"
        } else {
            "CONTROL"
        };
        let (rights, schema) = (&editor.context.rights, Securable::Schema(module.schema));
        rights.has("ALTER", &[schema]) || rights.has(permission, &[schema, owner])
    };
    match find(editor, name).filter(|module| module.kind().0 == kind) {
        Some(module) if may_drop(&module) => editor.catalog().remove_module(module.id),
        None if editor.context.catalog().find(name).is_some() => {
            bail!(
                3705,
                "Cannot use this DROP statement with '{name}', because it is another kind of object."
            )
        }
        None if if_exists => {}
        _ => bail!(
            3701,
            "Cannot drop '{name}', because it does not exist or you do not have permission."
        ),
    }
    Ok(())
}

/// Only its columns are kept, because nothing can use it.
pub(super) fn create_view(editor: &mut Editor, name: &Name, query: &Query) -> Result<()> {
    editor.require("CREATE VIEW", &[])?;
    let schema = editor.schema_for(name)?;
    let mut compiler = editor.compiler();
    let rows = compiler.subquery(query)?;
    let footprint = compiler.footprint;
    if footprint.uses_temporaries || !footprint.variables.is_empty() {
        bail!(
            4508,
            "Views or functions are not allowed on temporary tables."
        );
    }
    let mut shape = Table::new(0, schema, name.object(), TableKind::User, editor.now);
    tables::add_result_columns(editor, &mut shape, &rows, (4511, 4506))?;
    add(editor, schema, name.object(), |id| {
        Body::View(Arc::new(Table { id, ..shape }))
    })
}

pub(super) fn create_trigger(editor: &mut Editor, definition: &TriggerDefinition) -> Result<()> {
    let (name, context) = (&definition.name, editor.context.clone());
    let (table, catalog) = (
        editor.alterable(&definition.table, 8197)?,
        context.catalog(),
    );
    if table.kind == TableKind::Temporary {
        bail!(167, "Cannot create trigger on a temporary object.");
    }
    if name.schema().is_some() && catalog.schema_of(name) != Some(table.schema) {
        bail!(
            2103,
            "Cannot create trigger '{name}' because its schema is different from the schema of the target table or view."
        );
    }
    let trigger = Trigger {
        table: table.id,
        is_instead: definition.is_instead,
        events: definition.events.clone(),
    };
    let clashes = |other: &Trigger| {
        other.is_instead
            && other
                .events
                .iter()
                .any(|event| trigger.events.contains(event))
    };
    if trigger.is_instead && catalog.triggers_on(table.id).any(clashes) {
        bail!(
            2111,
            "Cannot create trigger '{name}' on table '{}' because an INSTEAD OF trigger for that action already exists on this object.",
            table.name
        );
    }
    if catalog
        .foreign_keys()
        .any(|(_, key)| trigger.replaces_action_of(key))
    {
        bail!(
            2113,
            "Cannot create INSTEAD OF DELETE or INSTEAD OF UPDATE TRIGGER '{name}' on table '{}', because the table has a FOREIGN KEY with cascading DELETE or UPDATE.",
            table.name
        );
    }
    add(editor, table.schema, name.object(), |_| {
        Body::Trigger(trigger)
    })
}
