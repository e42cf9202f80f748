//! Table names as scenarios write them: `dbo.t`, or `dbo.[Odd name]`.

use std::fmt;

pub(crate) struct TableName<'a> {
    pub(crate) schema: &'a str,
    pub(crate) table: &'a str,
}

impl<'a> TableName<'a> {
    #[track_caller]
    pub(crate) fn parse(name: &'a str) -> Self {
        let parts = match name.strip_prefix('[') {
            Some(rest) => rest.split_once("]."),
            None => name.split_once('.'),
        };
        let (schema, table) = parts.expect("a table name with its schema");
        let bracketed = table
            .strip_prefix('[')
            .and_then(|table| table.strip_suffix(']'));
        Self {
            schema,
            table: bracketed.unwrap_or(table),
        }
    }
}

impl fmt::Display for TableName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}].[{}]", self.schema, self.table)
    }
}
