//! Rebuilds, which move rows to new storage and record no change.

use super::Editor;
use crate::error::Result;
use crate::syntax::ast::Name;

/// A heap's indexes point at where its rows lie, so they are rebuilt with it.
pub(super) fn rebuild_table(editor: &mut Editor, name: &Name) -> Result<()> {
    let mut table = editor.alterable(name, 4902)?;
    if table.hobts.remove(&1).is_none() {
        table.hobts.clear();
    }
    editor.replace(table);
    Ok(())
}

/// `wanted` is `None` for every index, which leaves out a heap.
pub(super) fn maintain_index(
    editor: &mut Editor,
    name: &Name,
    wanted: Option<&str>,
    rebuilds: bool,
) -> Result<()> {
    let (mut table, collation) = (editor.alterable(name, 1088)?, editor.context.collation());
    let indexes: Vec<_> = table
        .indexes
        .iter()
        .filter(|index| wanted.is_none_or(|wanted| collation.same_name(&index.name, wanted)))
        .map(|index| index.id)
        .collect();
    match wanted {
        Some(wanted) if indexes.is_empty() => bail!(2727, "Cannot find index '{wanted}'."),
        _ if rebuilds && !indexes.is_empty() => {
            table.hobts.retain(|index, _| !indexes.contains(index));
            editor.replace(table);
        }
        _ => {}
    }
    Ok(())
}
