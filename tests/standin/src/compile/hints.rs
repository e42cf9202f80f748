//! Table hints.

use sqlparser::ast::Expr;

use crate::catalog::Table;
use crate::error::Result;
use crate::types::Collation;

#[derive(Default)]
pub struct TableHints {
    /// It asks for a lock that keeps writers out.
    pub locks: bool,
    /// It takes no locks on rows.
    pub is_dirty: bool,
    /// An index's id or name.
    index: Option<String>,
}

impl TableHints {
    pub fn read(list: &[Expr]) -> Result<Self> {
        let mut hints = Self::default();
        for hint in list.iter().map(Expr::to_string) {
            let (name, argument) = hint.split_once('(').unwrap_or((&hint, ""));
            match name.to_ascii_uppercase().as_str() {
                "UPDLOCK" | "XLOCK" | "TABLOCKX" => hints.locks = true,
                "INDEX" => hints.index = Some(argument.trim_matches(['[', ']', ')']).into()),
                "NOLOCK" | "READUNCOMMITTED" => hints.is_dirty = true,
                "READCOMMITTED" | "READCOMMITTEDLOCK" | "REPEATABLEREAD" | "SERIALIZABLE"
                | "HOLDLOCK" | "ROWLOCK" | "TABLOCK" | "FORCESEEK" => {}
                _ => bail!(321, "\"{hint}\" is not a recognized table hints option."),
            }
        }
        Ok(hints)
    }

    /// The id of the index that a hint names. 0 asks for a scan of the table.
    pub fn forced_index(&self, table: &Table, collation: Collation) -> Result<Option<i32>> {
        let Some(wanted) = &self.index else {
            return Ok(None);
        };
        let mut indexes = table.indexes.iter();
        match wanted.parse() {
            Ok(id) if id == 0 || table.index(id).is_some() => Ok(Some(id)),
            Ok(id) => bail!(
                307,
                "Index ID {id} on table '{}' (specified in the FROM clause) does not exist.",
                table.name
            ),
            Err(_) => match indexes.find(|index| collation.same_name(&index.name, wanted)) {
                Some(index) => Ok(Some(index.id)),
                None => bail!(
                    308,
                    "Index '{wanted}' on table '{}' (specified in the FROM clause) does not exist.",
                    table.name
                ),
            },
        }
    }
}
