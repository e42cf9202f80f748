//! Reading a whole table exactly, to compare it with a topic.

use serde_json::{Value, json};

use super::{Row, Sql, cell, literal};
use crate::name::TableName;

impl Sql {
    /// The names of a table's columns, less the computed ones, which CDC cannot capture.
    #[track_caller]
    pub fn columns(&self, table: &str) -> Vec<String> {
        let stored = self
            .catalog(table)
            .into_iter()
            .filter(|column| column["is_computed"] == false);
        stored
            .map(|column| column["name"].as_str().expect("a name").to_owned())
            .collect()
    }

    /// Every row's `columns`. Times keep their declared digits in the columns that are `exact`.
    #[track_caller]
    pub fn table_rows(
        &self,
        table: &str,
        columns: &[&str],
        exact: impl Fn(&str) -> bool,
    ) -> Vec<Row> {
        let catalog = self.catalog(table);
        let selected: Vec<_> = columns
            .iter()
            .map(|&name| {
                let column = catalog.iter().find(|column| column["name"] == name);
                let column = column.unwrap_or_else(|| panic!("{table} has no column {name}"));
                expressions(name, column["type_name"].as_str().expect("a type"))
            })
            .collect();
        let query = format!(
            "SELECT {} FROM {}",
            selected.concat().join(", "),
            TableName::parse(table)
        );
        let rows = self.results(&query).into_iter().map(|row| {
            let mut cells = row.into_iter();
            let values = columns.iter().zip(&selected).map(|(&name, expressions)| {
                let mut next = || cell::to_json(&cells.next().expect("a cell"), exact(name));
                let value = match (next(), (expressions.len() == 2).then(next)) {
                    (Value::Null, _) => Value::Null,
                    (wkb, Some(srid)) => json!({ "wkb": wkb, "srid": srid }),
                    (value, None) => value,
                };
                (name.to_owned(), value)
            });
            values.collect()
        });
        rows.collect()
    }

    #[track_caller]
    fn catalog(&self, table: &str) -> Vec<Row> {
        let columns = self.rows(format!(
            "SELECT c.name, t.name AS type_name, c.is_computed FROM sys.columns AS c \
             JOIN sys.types AS t ON t.user_type_id = c.user_type_id \
             WHERE c.object_id = OBJECT_ID({}) ORDER BY c.column_id",
            literal(&TableName::parse(table).to_string()),
        ));
        assert!(!columns.is_empty(), "there is no table {table}");
        columns
    }
}

/// What to select for a column, where the driver would misread or round the column itself.
fn expressions(column: &str, type_name: &str) -> Vec<String> {
    let column = format!("[{}]", column.replace(']', "]]"));
    match type_name {
        "money" | "smallmoney" => vec![format!("CAST({column} AS decimal(19, 4))")],
        "char" | "varchar" | "text" | "xml" | "json" => {
            vec![format!("CAST({column} AS nvarchar(max))")]
        }
        "hierarchyid" => vec![format!("{column}.ToString()")],
        "geometry" | "geography" => {
            vec![format!("{column}.STAsBinary()"), format!("{column}.STSrid")]
        }
        _ => vec![column],
    }
}
