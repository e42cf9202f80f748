//! Data masks, which a change table shares with its source.

use super::Editor;
use crate::catalog::{Column, Instance};

pub(super) fn set_mask(editor: &mut Editor, table: i32, column: &mut Column, is_masked: bool) {
    column.is_masked = is_masked;
    for instance in editor.context.clone().catalog().instances_of(table) {
        if let Some(at) = instance.captured.iter().position(|&id| id == column.id) {
            let change_table = editor.catalog().table_mut(instance.change_table);
            change_table.columns[Instance::FIRST_CAPTURED + at].is_masked = is_masked;
        }
    }
}
