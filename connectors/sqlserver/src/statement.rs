//! A statement's text and parameters.
//!
//! Invariant: values are sent only as parameters, and names only in brackets. So each table has a
//! small, fixed set of statement texts.

use rowtide_core::Point;
use tiberius::{ColumnData, IntoSql, Query};

#[derive(Debug, Default)]
pub struct Statement {
    pub text: String,
    params: Vec<ColumnData<'static>>,
}

/// A parameter that already has the driver's type. The driver cannot bind one without this wrapper.
pub struct Param(pub ColumnData<'static>);

impl IntoSql<'static> for Param {
    fn into_sql(self) -> ColumnData<'static> {
        self.0
    }
}

/// A statement without parameters.
impl From<&str> for Statement {
    fn from(text: &str) -> Self {
        let (text, params) = (text.into(), Vec::new());
        Self { text, params }
    }
}

impl Statement {
    /// `text` refers to the parameters as `@P1`, `@P2` and so on.
    pub fn new(text: &str, params: impl IntoIterator<Item = impl IntoSql<'static>>) -> Self {
        Self {
            text: text.into(),
            params: params.into_iter().map(IntoSql::into_sql).collect(),
        }
    }

    /// Adds a parameter and returns its name.
    pub fn bind(&mut self, param: impl IntoSql<'static>) -> String {
        self.params.push(param.into_sql());
        format!("@P{}", self.params.len())
    }

    /// The driver declares bytes as varbinary, so an LSN is cast to the type of its column.
    pub fn bind_point(&mut self, point: Point) -> String {
        match point {
            Point::Lsn(lsn) => format!("CAST({} AS binary(10))", self.bind(lsn.0.to_vec())),
            Point::Version(version) => self.bind(version),
        }
    }

    pub fn into_parts(self) -> (String, Vec<ColumnData<'static>>) {
        (self.text, self.params)
    }

    pub fn into_query(self) -> Query<'static> {
        let mut query = Query::new(self.text);
        query.bind_iter(self.params.into_iter().map(Param));
        query
    }
}
