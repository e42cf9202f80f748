//! Compares two versions of a table's columns, to find which published rows are out of date.
//!
//! Invariant: a row counts as out of date unless its last event is certain to give the values that
//! it has now. SQL Server records no change when DDL fills, converts or replaces a column.

use std::collections::BTreeSet;

use rowtide_core::{Checkpoint, ColumnForm, KnownColumn};

#[derive(Debug, PartialEq)]
pub enum Outdated {
    /// The rows that have a value in a column with one of these ids.
    RowsWithValues(BTreeSet<i32>),
    /// Old events may have a value where the row now has NULL.
    EveryRow,
}

pub struct ColumnChanges {
    pub outdated: Outdated,
    /// How many captured columns have another type.
    pub retyped: u32,
    /// A column of the key whose values may have changed.
    pub altered_key: Option<String>,
}

impl ColumnChanges {
    /// Both lists are in the order of their ids. If `old` is empty, nothing is known to compare.
    pub fn between(
        old: &[KnownColumn],
        new: &[KnownColumn],
        key: &[i32],
        retired: &BTreeSet<String>,
    ) -> Self {
        // A key's column keeps its field when it is renamed.
        let has_same_field = |a: &KnownColumn, b: &KnownColumn| {
            a.is_published() && b.is_published() && (a.name == b.name || key.contains(&a.id))
        };
        let is_kept = |old: &KnownColumn| find(new, old.id).is_some_and(|c| has_same_field(old, c));
        let gone = old.iter().filter(|c| c.is_published() && !is_kept(c));
        let retired_fields: BTreeSet<_> = gone.map(|column| field_of(&column.name)).collect();

        let (mut columns, mut is_every_row, mut altered_key) = (BTreeSet::new(), false, None);
        for column in new.iter().filter(|c| c.is_published() && !old.is_empty()) {
            match find(old, column.id).filter(|old| has_same_field(old, column)) {
                Some(old) if old.form != column.form => is_every_row = true,
                Some(old) if keeps_values(old, column) => {}
                Some(_) if key.contains(&column.id) => altered_key = Some(column.name.clone()),
                Some(_) => _ = columns.insert(column.id),
                None => {
                    let field = field_of(&column.name);
                    is_every_row |= column.form != ColumnForm::Plain
                        || retired.contains(&field)
                        || retired_fields.contains(&field);
                    columns.insert(column.id);
                }
            }
        }
        let is_retyped = |c: &&KnownColumn| {
            find(old, c.id)
                .is_some_and(|o| o.declared != c.declared && o.form != ColumnForm::Omitted)
        };
        Self {
            outdated: match is_every_row {
                true => Outdated::EveryRow,
                false => Outdated::RowsWithValues(columns),
            },
            retyped: new.iter().filter(is_retyped).count() as u32,
            altered_key,
        }
    }
}

fn find(columns: &[KnownColumn], id: i32) -> Option<&KnownColumn> {
    let index = columns.binary_search_by_key(&id, |column| column.id);
    index.ok().map(|index| &columns[index])
}

/// Every field that the table's events have had, as [`field_of`] gives it.
pub fn earlier_fields(checkpoint: &Checkpoint) -> BTreeSet<String> {
    let published = checkpoint.columns.iter().filter(|c| c.is_published());
    let mut fields = checkpoint.retired_fields.clone();
    fields.extend(published.map(|column| field_of(&column.name)));
    fields
}

/// Names that an encoding or a warehouse could take for one another give the same text.
pub fn field_of(name: &str) -> String {
    name.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "_")
}

/// Whether every value of the old type is published alike after `ALTER COLUMN` has converted it.
fn keeps_values(old: &KnownColumn, new: &KnownColumn) -> bool {
    const INTEGERS: [&str; 4] = ["tinyint", "smallint", "int", "bigint"];
    let ((old_base, old_sizes), (new_base, new_sizes)) =
        (parse(&old.declared), parse(&new.declared));
    let is_unicode = matches!(new_base, "nchar" | "nvarchar" | "ntext");
    let keeps_text = is_unicode || old.collation == new.collation;
    if old.declared == new.declared {
        return keeps_text;
    }
    let rank = |base| INTEGERS.iter().position(|integer| *integer == base);
    let is_widened = match (old_base, new_base) {
        ("varchar" | "nvarchar", "nvarchar")
        | ("varchar", "varchar")
        | ("varbinary", "varbinary") => old_sizes <= new_sizes,
        ("decimal" | "numeric", "decimal" | "numeric") => {
            old_sizes.last() == new_sizes.last() && old_sizes <= new_sizes
        }
        ("smallmoney", "money") => true,
        _ => rank(old_base)
            .zip(rank(new_base))
            .is_some_and(|(a, b)| a <= b),
    };
    is_widened && keeps_text
}

/// Splits a type such as `decimal(9,2)`. `max` is the largest size.
fn parse(declared: &str) -> (&str, Vec<u32>) {
    let mut parts = declared.trim_end_matches(')').split(['(', ',']);
    let base = parts.next().unwrap_or_default();
    (
        base,
        parts.map(|size| size.parse().unwrap_or(u32::MAX)).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(id: i32, name: &str, declared: &str) -> KnownColumn {
        let (declared, collation) = declared.split_once(' ').unwrap_or((declared, ""));
        KnownColumn {
            id,
            name: name.into(),
            former_names: Vec::new(),
            declared: declared.into(),
            collation: Some(collation.to_owned()).filter(|name| !name.is_empty()),
            form: ColumnForm::Plain,
        }
    }

    #[test]
    fn only_a_change_that_cannot_alter_a_value_keeps_them() {
        for (old, new, expected) in [
            ("varchar(5) a", "varchar(max) a", true),
            ("varchar(5) a", "nvarchar(5) b", true),
            ("nvarchar(5) a", "nvarchar(5) b", true),
            ("decimal(9,2)", "numeric(12,2)", true),
            ("smallint", "bigint", true),
            ("varchar(5) a", "varchar(5) b", false),
            ("varchar(50) a", "varchar(6) a", false),
            ("nvarchar(5) a", "varchar(50) a", false),
            ("char(5) a", "char(9) a", false),
            ("decimal(9,2)", "decimal(12,1)", false),
            ("datetime2(3)", "datetime2(0)", false),
            ("datetime", "datetime2(7)", false),
            ("int", "varchar(20) a", false),
        ] {
            let keeps = keeps_values(&column(2, "c", old), &column(2, "c", new));
            assert_eq!(keeps, expected, "{old} to {new}");
        }
    }

    #[test]
    fn a_column_that_takes_an_old_field_outdates_every_row() {
        let (key, fax) = (column(1, "id", "int"), column(2, "fax no", "int"));
        let outdated = |old: &[KnownColumn], new: KnownColumn, retired: &[&str]| {
            let retired = retired.iter().map(ToString::to_string).collect();
            ColumnChanges::between(old, &[column(1, "no", "int"), new], &[1], &retired).outdated
        };
        let (both, alone) = ([key.clone(), fax.clone()], [key]);

        assert_eq!(
            outdated(&both, fax, &[]),
            Outdated::RowsWithValues([].into())
        );
        let added = column(3, "Fax_No", "int");
        assert_eq!(
            outdated(&alone, added.clone(), &[]),
            Outdated::RowsWithValues([3].into())
        );
        assert_eq!(outdated(&both, added.clone(), &[]), Outdated::EveryRow);
        assert_eq!(outdated(&alone, added, &["fax_no"]), Outdated::EveryRow);
    }
}
