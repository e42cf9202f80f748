//! Partition functions and schemes.

use sqlparser::ast::Expr;

use super::Editor;
use crate::catalog::Table;
use crate::catalog::partitions::{PartitionFunction, Partitioning};
use crate::context::invalid_object;
use crate::error::{Result, SqlError};
use crate::storage::layout;
use crate::syntax::ast::Placement;
use crate::types::Type;

fn already_exists(name: &str) -> SqlError {
    error!(
        2714,
        "There is already an object named '{name}' in the database."
    )
}

fn function_named(editor: &Editor, name: &str) -> Result<usize> {
    let mut functions = editor.context.catalog().partitions.functions.iter();
    functions
        .position(|function| editor.context.collation().same_name(&function.name, name))
        .ok_or_else(|| invalid_object(name))
}

pub(super) fn scheme_named(editor: &Editor, name: &str) -> Result<usize> {
    let mut schemes = editor.context.catalog().partitions.schemes.iter();
    schemes
        .position(|(scheme, _)| editor.context.collation().same_name(scheme, name))
        .ok_or_else(|| error!(1921, "Invalid partition scheme '{name}' specified."))
}

pub(super) fn create_function(
    editor: &mut Editor,
    name: &str,
    declaration: &str,
    is_right: bool,
    values: &[Expr],
) -> Result<()> {
    editor.require("ALTER", &[])?;
    if function_named(editor, name).is_ok() {
        return Err(already_exists(name));
    }
    let ty = editor.context.catalog().resolve_type(declaration, 1)?;
    if !ty.is_integer()
        && !matches!(
            ty,
            Type::Date | Type::SmallDateTime | Type::DateTime | Type::DateTime2(_)
        )
    {
        unsupported!("partitioning by {}", ty.name());
    }
    let mut boundaries = values
        .iter()
        .map(|value| editor.integer(value, ty))
        .collect::<Result<Vec<_>>>()?;
    boundaries.sort_unstable();
    if boundaries.windows(2).any(|pair| pair[0] == pair[1]) {
        bail!(
            7708,
            "Partition function '{name}' has the same boundary twice."
        );
    }
    let now = editor.now;
    editor
        .catalog()
        .partitions
        .functions
        .push(PartitionFunction {
            name: name.into(),
            ty,
            is_right,
            boundaries,
            created: now,
            modified: now,
        });
    Ok(())
}

pub(super) fn create_scheme(editor: &mut Editor, name: &str, function: &str) -> Result<()> {
    editor.require("ALTER", &[])?;
    if scheme_named(editor, name).is_ok() {
        return Err(already_exists(name));
    }
    let function = function_named(editor, function)?;
    editor
        .catalog()
        .partitions
        .schemes
        .push((name.into(), function));
    Ok(())
}

/// For a new table or index. Without a placement, that of the table applies.
pub(super) fn partitioning(
    editor: &Editor,
    table: &Table,
    placement: Option<&Placement>,
) -> Result<Option<Partitioning>> {
    let (scheme, column) = match placement {
        None => return Ok(table.partitioning),
        Some(Placement::Primary) => return Ok(None),
        Some(Placement::Scheme { name, column }) => (scheme_named(editor, name)?, column),
    };
    let (_, function) = editor.context.catalog().partitions.schemes[scheme];
    let Ok(at) = table.position(column, editor.context.collation()) else {
        bail!(
            1911,
            "Column name '{column}' does not exist in the target table or view."
        );
    };
    if table.columns[at].ty != editor.context.catalog().partitions.functions[function].ty {
        bail!(
            7726,
            "Partition column '{column}' has another data type than its partition function."
        );
    }
    Ok(Some(Partitioning {
        scheme,
        function,
        column: table.columns[at].id,
    }))
}

/// The partition that comes or goes is the one that holds the boundary. The others keep their
/// ids, though not their numbers.
pub(super) fn move_boundary(
    editor: &mut Editor,
    name: &str,
    splits: bool,
    boundary: &Expr,
) -> Result<()> {
    editor.require("ALTER", &[])?;
    let (context, position) = (editor.context.clone(), function_named(editor, name)?);
    let boundary = editor.integer(
        boundary,
        context.catalog().partitions.functions[position].ty,
    )?;
    let now = editor.now;
    let function = &mut editor.catalog().partitions.functions[position];
    function.modified = now.max(function.modified + 1);
    let at = match (function.boundaries.binary_search(&boundary), splits) {
        (Err(at), true) => {
            function.boundaries.insert(at, boundary);
            at
        }
        (Ok(at), false) => {
            function.boundaries.remove(at);
            at
        }
        (Ok(_), true) => bail!(
            7721,
            "Partition function '{name}' already has the boundary {boundary}."
        ),
        (Err(_), false) => bail!(
            7715,
            "The specified partition range value could not be found."
        ),
    } + usize::from(function.is_right);
    for old in context.catalog().tables.values() {
        let is_divided = |index: &i32| {
            old.partitioning_of(*index)
                .is_some_and(|by| by.function == position)
        };
        if !old.hobts.keys().any(is_divided) {
            continue;
        }
        let mut table = Table {
            revision: old.revision + 1,
            ..Table::clone(old)
        };
        for (_, hobts) in table
            .hobts
            .iter_mut()
            .filter(|(index, _)| is_divided(index))
        {
            if splits {
                hobts.insert(at, editor.catalog().partitions.next_hobt());
            } else {
                hobts.remove(at);
            }
        }
        for index in &table.indexes {
            layout::index_partitions(
                editor.store,
                &table,
                index,
                &editor.snapshot.catalog.partitions,
            )?;
        }
        editor.replace(table);
    }
    Ok(())
}
