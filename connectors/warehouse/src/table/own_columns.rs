//! The columns that the loader adds to those of the source.

use rowtide_core::ColumnType;
use rowtide_core::warehouse::{Apply, Destination, Field};

use crate::column::{field, text_field};
use crate::server::Dialect;

pub const POSITION: &str = "__position";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Own {
    Flag,
    UpdatedAt,
    Status,
    Position,
    ValidFrom,
    ValidTo,
}

/// The order of the staged ones is that in which their values follow a row's.
pub fn of(table: &Destination) -> Vec<(Own, Field)> {
    let time = |name: &str| field(name, ColumnType::Timestamp { scale: 6 }, "datetime2(6)");
    let position = (Own::Position, text_field(POSITION, "varchar(42)"));
    let flag = table.active_column.as_deref().map(|name| {
        let field = match &table.active_values {
            None => field(name, ColumnType::Bool, "bit"),
            Some([yes, no]) => {
                let length = yes.len().max(no.len());
                text_field(name, &format!("varchar({length})"))
            }
        };
        (Own::Flag, field)
    });
    let updated_at = (table.updated_column.as_deref()).map(|name| (Own::UpdatedAt, time(name)));
    match table.apply {
        Apply::Mirror => Vec::new(),
        Apply::Dimension => flag.into_iter().chain(updated_at).collect(),
        Apply::Staging => {
            let status = field("__status", ColumnType::Int, "tinyint");
            vec![(Own::Status, status), position]
        }
        Apply::History => {
            let times = [(Own::ValidFrom, "valid_from"), (Own::ValidTo, "valid_to")];
            let times = times.map(|(own, name)| (own, time(name)));
            times.into_iter().chain(flag).chain([position]).collect()
        }
    }
}

/// The flag's values for yes and no. Both servers read these defaults as booleans and as numbers.
pub fn flag_values(table: &Destination) -> [&str; 2] {
    let values = table.active_values.as_ref();
    values.map_or(["1", "0"], |[yes, no]| [yes, no])
}

/// The column's type and constraints.
pub fn definition(dialect: &dyn Dialect, table: &Destination, own: Own, field: &Field) -> String {
    let (syntax, declared) = (dialect.syntax(), dialect.declare(field, false));
    match own {
        Own::Flag => {
            let yes = dialect.literal(flag_values(table)[0]);
            format!("{declared} NOT NULL DEFAULT {yes}")
        }
        Own::UpdatedAt | Own::ValidFrom => {
            format!("{} NOT NULL DEFAULT {}", syntax.now_type, syntax.now)
        }
        Own::ValidTo => format!("{} NULL", syntax.now_type),
        Own::Status | Own::Position => format!("{declared} NULL"),
    }
}

/// What to do about a source column that has the name of one of these.
pub fn fix_for_clash(own: Own) -> &'static str {
    match own {
        Own::Flag | Own::UpdatedAt => "Set active_column or updated_at_column to another name",
        _ => "Add it to the source table's exclude_columns",
    }
}
