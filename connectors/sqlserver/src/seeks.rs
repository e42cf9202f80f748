//! Reads the rows between two keys of an index, with one seek for each prefix of the key.
//!
//! Invariant: the statements select each row of the range once, in the index's order, and none runs
//! after another has failed. T-SQL cannot compare tuples, and the server seeks on `a` alone for
//! `a > @a OR (a = @a AND b > @b)`, so it would read every earlier row of `@a` again. It seeks on
//! both columns for `a = @a AND b > @b`, which `a > @a` then follows.

/// The rows that may still be selected. A statement can use it in its `TOP`.
pub const ROWS_LEFT: &str = "@rows_left";
/// A bound's value for a column that is NULL. Only a lower bound of an ascending column can have it.
pub const NULL: &str = "NULL";
const PARTITION: &str = "@partition";

/// One column of the index.
pub struct Term {
    pub column: String,
    pub is_descending: bool,
    /// Two bounds of a text column must be compared as the column compares them.
    pub collation: Option<String>,
}

impl Term {
    pub fn ascending(column: impl Into<String>) -> Self {
        Self {
            column: column.into(),
            is_descending: false,
            collation: None,
        }
    }

    fn equals(&self, value: &str) -> String {
        match value {
            NULL => format!("{} IS NULL", self.column),
            _ => format!("{} = {value}", self.column),
        }
    }

    fn follows(&self, value: &str) -> String {
        match (value, self.is_descending) {
            (NULL, _) => format!("{} IS NOT NULL", self.column),
            (_, true) => format!("{} < {value}", self.column),
            (_, false) => format!("{} > {value}", self.column),
        }
    }

    fn precedes(&self, value: &str, or_equals: bool) -> String {
        let sign = if self.is_descending { '>' } else { '<' };
        let equals = if or_equals { "=" } else { "" };
        format!("{} {sign}{equals} {value}", self.column)
    }
}

/// The rows after one key, up to and including another. A bound has a value for each term.
#[derive(Default)]
pub struct Seeks {
    pub terms: Vec<Term>,
    /// If this is set, the first term is a partition's number, from 1 up to this. The server
    /// would sort the rows of several partitions, so each gets a seek of its own.
    pub partitions: Option<String>,
    pub after: Option<Vec<String>>,
    pub through: Option<Vec<String>>,
    /// Statements that declare the variables which the bounds use.
    pub declarations: Vec<String>,
}

impl Seeks {
    /// Returns a batch that ends once it has selected `rows_max` rows. `select` makes one statement
    /// from the conditions of a seek.
    pub fn batch(&self, rows_max: &str, select: impl Fn(&[String]) -> String) -> String {
        let seek = |conditions: Vec<String>| {
            let select = select(&conditions);
            format!("BEGIN {select}; SET {ROWS_LEFT} = {ROWS_LEFT} - ROWCOUNT_BIG(); END")
        };
        let mut steps = self.declarations.clone();
        let mut step = |statement| steps.push(format!("IF {ROWS_LEFT} > 0 {statement}"));
        let (after, through) = (self.after.as_deref(), self.through.as_deref());
        let inner_terms = 1..self.terms.len();

        for at in inner_terms.clone().rev().filter(|_| after.is_some()) {
            let open = seek(self.conditions(at, after, None));
            step(match self.share_prefix(at) {
                None => open,
                Some(shared) => {
                    let closed = seek(self.conditions(at, after, through));
                    format!("BEGIN IF {shared} {closed} ELSE {open} END")
                }
            });
        }
        step(match &self.partitions {
            None => seek(self.conditions(0, after, through)),
            Some(count) => {
                let first = after.map_or("1".into(), |key| format!("{} + 1", key[0]));
                let last = through.map_or(count.clone(), |key| format!("{} - 1", key[0]));
                format!(
                    "BEGIN DECLARE {PARTITION} int = {first}; \
                     WHILE {ROWS_LEFT} > 0 AND {PARTITION} <= {last} \
                     BEGIN {} SET {PARTITION} = {PARTITION} + 1; END END",
                    seek(vec![self.terms[0].equals(PARTITION)])
                )
            }
        });
        for at in inner_terms.filter(|_| through.is_some()) {
            let seek = seek(self.conditions(at, None, through));
            step(match self.share_prefix(at) {
                None => seek,
                Some(shared) => format!("AND NOT ({shared}) {seek}"),
            });
        }
        // Some errors end only their statement, and the next seek would then leave a hole.
        format!(
            "DECLARE {ROWS_LEFT} bigint = {rows_max}; BEGIN TRY {} END TRY \
             BEGIN CATCH THROW; END CATCH",
            steps.join(" ")
        )
    }

    /// Selects the rows that equal a bound in the terms before `at`, and lie between the bounds in
    /// that term.
    fn conditions(
        &self,
        at: usize,
        after: Option<&[String]>,
        through: Option<&[String]>,
    ) -> Vec<String> {
        let prefix = self.terms[..at]
            .iter()
            .zip(after.or(through).unwrap_or(&[]));
        let mut conditions = Vec::from_iter(prefix.map(|(term, value)| term.equals(value)));
        let (term, is_last) = (&self.terms[at], at + 1 == self.terms.len());
        conditions.extend(after.map(|key| term.follows(&key[at])));
        conditions.extend(through.map(|key| term.precedes(&key[at], is_last)));
        conditions
    }

    /// The condition that both bounds are equal in their first `length` terms. Only the server can
    /// tell, since different texts may be equal in a collation.
    fn share_prefix(&self, length: usize) -> Option<String> {
        let pairs = self.after.as_ref()?.iter().zip(self.through.as_ref()?);
        let equal = pairs.zip(&self.terms[..length]).map(|((a, b), term)| {
            let collate = term.collation.iter().map(|name| format!(" COLLATE {name}"));
            format!("{a}{} = {b}", String::from_iter(collate))
        });
        Some(Vec::from_iter(equal).join(" AND "))
    }
}

/// Returns ` WHERE` and the conditions, or nothing if there are none.
pub fn where_clause(conditions: &[String]) -> String {
    match conditions {
        [] => String::new(),
        _ => format!(" WHERE {}", conditions.join(" AND ")),
    }
}
