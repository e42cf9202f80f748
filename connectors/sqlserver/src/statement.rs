//! A statement's text and parameters.
//!
//! Invariant: values are sent only as parameters, and names only in brackets. So each table has a
//! small, fixed set of statement texts.

use rowtide_core::Point;
use tiberius::Query;

#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Debug, Default)]
pub struct Statement {
    pub text: String,
    params: Vec<Param>,
}

impl Statement {
    /// `text` refers to the parameters as `@P1`, `@P2` and so on.
    pub fn new(text: impl Into<String>, params: impl IntoIterator<Item = Param>) -> Self {
        Self {
            text: text.into(),
            params: params.into_iter().collect(),
        }
    }

    /// Adds a parameter and returns its name.
    pub fn bind(&mut self, param: Param) -> String {
        self.params.push(param);
        format!("@P{}", self.params.len())
    }

    /// The driver declares bytes as varbinary, so an LSN is cast to the type of its column.
    pub fn bind_point(&mut self, point: Point) -> String {
        match point {
            Point::Lsn(lsn) => {
                format!(
                    "CAST({} AS binary(10))",
                    self.bind(Param::Bytes(lsn.0.to_vec()))
                )
            }
            Point::Version(version) => self.bind(Param::Long(version)),
        }
    }

    pub fn into_query(self) -> Query<'static> {
        let mut query = Query::new(self.text);
        for param in self.params {
            match param {
                Param::Int(value) => query.bind(value),
                Param::Long(value) => query.bind(value),
                Param::Float(value) => query.bind(value),
                Param::Double(value) => query.bind(value),
                Param::Text(value) => query.bind(value),
                Param::Bytes(value) => query.bind(value),
            }
        }
        query
    }
}
