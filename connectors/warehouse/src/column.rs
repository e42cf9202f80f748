//! A target table's columns, and how the values of a batch's rows are bound to them.

use rowtide_core::ColumnType;
use rowtide_core::warehouse::{Apply, Field};

use crate::capacity::Capacity;

/// A column of a warehouse table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The column's type as the server spells it. It is safe to place in a statement.
    pub declared: String,
    pub capacity: Capacity,
    pub collation: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Key,
    Value,
    /// Whether the key is live.
    IsLive,
    /// Whether the staged row has values to write.
    HasValues,
    /// A dimension's time of update. It comes from the server's clock, so it is not staged.
    UpdatedAt,
}

impl Role {
    /// Whether the target table has a column for this value.
    pub fn is_stored(self, apply: Apply) -> bool {
        match self {
            Self::HasValues => false,
            Self::IsLive => apply == Apply::Dimension,
            _ => true,
        }
    }
}

/// A value of the staged rows, and the column that it goes to.
pub struct Binding {
    pub field: Field,
    pub column: Column,
    pub role: Role,
    /// Whether the events' times have more digits than `field`, and are cut to fit it.
    pub cuts_time: bool,
}

pub fn text_field(name: &str, declared: &str) -> Field {
    field(name, ColumnType::Text, declared)
}

pub fn field(name: &str, kind: ColumnType, declared: &str) -> Field {
    Field {
        name: name.into(),
        kind,
        declared: declared.into(),
    }
}

/// The columns that the staged rows have values for.
pub fn staged(columns: &[Binding]) -> impl Iterator<Item = (usize, &Binding)> + Clone {
    let columns = columns.iter().enumerate();
    columns.filter(|(_, binding)| binding.role != Role::UpdatedAt)
}
