//! Making, changing and dropping security policies and their functions.

use std::sync::Arc;

use sqlparser::ast::{Expr, Query};

use super::Editor;
use super::modules::{self, find};
use crate::catalog::TableKind;
use crate::catalog::module::{Body, Filter, Function, Module, Policy};
use crate::compile::Typed;
use crate::error::Result;
use crate::storage::layout::joined;
use crate::syntax::ast::{FilterChange, Name, RowSecurityChange};

pub(super) fn change(editor: &mut Editor, change: &RowSecurityChange) -> Result<()> {
    editor.require("CONTROL", &[])?;
    match change {
        RowSecurityChange::CreateFunction {
            name,
            parameters,
            query,
        } => create_function(editor, name, parameters, query),
        RowSecurityChange::Policy {
            name,
            is_new,
            filters,
            state,
        } => {
            if *is_new {
                let policy = Policy {
                    is_enabled: true,
                    ..Policy::default()
                };
                add(editor, name, Body::Policy(policy))?;
            }
            alter_policy(editor, name, filters, *state)
        }
        RowSecurityChange::Drop {
            name,
            is_policy,
            if_exists,
        } => match find(editor, name)
            .filter(|module| module.kind().0 == if *is_policy { "SP" } else { "IF" })
        {
            Some(module) => remove(editor, &module),
            None if *if_exists => Ok(()),
            None => bail!(
                3701,
                "Cannot drop '{name}', because it does not exist or you do not have permission."
            ),
        },
    }
}

fn add(editor: &mut Editor, name: &Name, body: Body) -> Result<()> {
    let schema = editor.schema_for(name)?;
    modules::add(editor, schema, name.object(), |_| body)
}

fn remove(editor: &mut Editor, module: &Module) -> Result<()> {
    let catalog = editor.catalog();
    if catalog
        .filters()
        .any(|(filter, _)| filter.function_id == module.id)
    {
        bail!(
            3729,
            "Cannot drop '{}' because a security policy refers to it.",
            module.name
        );
    }
    catalog.remove_module(module.id);
    Ok(())
}

fn create_function(
    editor: &mut Editor,
    name: &Name,
    parameters: &[(String, String)],
    query: &Query,
) -> Result<()> {
    let catalog = editor.context.catalog();
    let typed = parameters
        .iter()
        .map(|(name, declaration)| Ok((name.clone(), catalog.resolve_type(declaration, 1)?)));
    let function = Function {
        parameters: typed.collect::<Result<_>>()?,
        query: query.clone(),
    };
    let mut compiler = editor.compiler();
    let result = compiler.inline(&function, vec![Typed::null(); parameters.len()])?;
    if !compiler.footprint.reads.is_empty() {
        unsupported!("a function that reads a table");
    }
    if result.columns.iter().any(|(name, _)| name.is_empty()) {
        bail!(4514, "CREATE FUNCTION failed because a column has no name.");
    }
    add(editor, name, Body::Function(Arc::new(function)))
}

fn alter_policy(
    editor: &mut Editor,
    name: &Name,
    changes: &[FilterChange],
    state: Option<bool>,
) -> Result<()> {
    let found = find(editor, name).and_then(|module| Some((module.policy()?.clone(), module)));
    let Some((mut policy, module)) = found else {
        bail!(
            33268,
            "Cannot find the object \"{name}\" because it does not exist or you do not have permissions."
        );
    };
    for change in changes {
        change_filter(editor, &mut policy, change)?;
    }
    policy.is_enabled = state.unwrap_or(policy.is_enabled);
    let (body, modified) = (Body::Policy(policy), editor.now);
    let catalog = editor.catalog();
    catalog.modules.insert(
        module.id,
        Module {
            body,
            modified,
            ..module
        },
    );
    let mut filtered: Vec<_> = catalog
        .filters()
        .filter_map(|(filter, is_on)| is_on.then_some(filter.table))
        .collect();
    filtered.sort_unstable();
    if filtered.windows(2).any(|pair| pair[0] == pair[1]) {
        bail!(
            33264,
            "The security policy '{name}' cannot be enabled, because another enabled policy has one of its tables."
        );
    }
    Ok(())
}

fn change_filter(editor: &Editor, policy: &mut Policy, change: &FilterChange) -> Result<()> {
    let table = editor.alterable(&change.table, 33268)?;
    if table.kind != TableKind::User {
        bail!(
            33263,
            "Security predicates can only be added to user tables."
        );
    }
    let known = policy
        .filters
        .iter()
        .position(|filter| filter.table == table.id);
    let (name, arguments) = match (&change.call, known) {
        (Some(call), None) => call,
        (Some(_), Some(_)) => bail!(
            33262,
            "The security policy already has a filter on table '{}'.",
            table.name
        ),
        (None, None) => bail!(
            33261,
            "The security policy has no filter on table '{}'.",
            table.name
        ),
        (None, Some(at)) => {
            policy.filters.remove(at);
            return Ok(());
        }
    };
    let Some(Module {
        id: function_id,
        body: Body::Function(function),
        ..
    }) = find(editor, name)
    else {
        bail!(
            33270,
            "Cannot find the object \"{name}\" or this object is not an inline table-valued function."
        );
    };
    if name.schema().is_none() || change.table.schema().is_none() {
        bail!(
            4512,
            "Cannot schema bind the security policy. Names must be in two-part format."
        );
    }
    policy.last_filter_id += 1;
    let filter = Filter {
        id: policy.last_filter_id,
        table: table.id,
        function_id,
        function,
        arguments: arguments.clone(),
        definition: definition(name, arguments),
    };
    editor.compiler().filter_condition(&table, &filter)?;
    policy.filters.push(Arc::new(filter));
    Ok(())
}

fn definition(function: &Name, arguments: &[Expr]) -> String {
    let arguments = arguments.iter().map(|argument| match argument {
        Expr::Identifier(column) => format!("[{}]", column.value),
        other => other.to_string(),
    });
    format!("([{}]({}))", function.0.join("].["), joined(arguments))
}
