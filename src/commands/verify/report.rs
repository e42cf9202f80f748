//! What `verify` prints. Scripts depend on the JSON.

use rowtide_core::{Result, TableName};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::commands::print;
use crate::verify::differences::Mismatch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Equal,
    Different,
    Repaired,
    /// Its topics are not of a kind that gives a table.
    Unverifiable,
    #[default]
    Failed,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "summary")]
pub struct Report {
    table: String,
    result: Verdict,
    pub rows: u64,
    missing: u64,
    extra: u64,
    different: u64,
    changing: u64,
    reason: Option<String>,
    #[serde(skip)]
    json: bool,
    #[serde(skip)]
    limit: u64,
}

impl Report {
    pub fn new(table: &TableName, json: bool, limit: u64) -> Self {
        Self {
            table: table.to_string(),
            json,
            limit,
            ..Self::default()
        }
    }

    pub fn add(&mut self, mismatch: Mismatch, key: &dyn Fn() -> Result<Json>) -> Result<()> {
        let (count, difference, columns) = match mismatch {
            Mismatch::Missing => (&mut self.missing, "missing", Vec::new()),
            Mismatch::Extra => (&mut self.extra, "extra", Vec::new()),
            Mismatch::Different(columns) => (&mut self.different, "different", columns),
            Mismatch::Changing => {
                self.changing += 1;
                return Ok(());
            }
        };
        *count += 1;
        if self.missing + self.extra + self.different > self.limit {
            return Ok(());
        }
        let (table, key) = (&self.table, key()?);
        match (self.json, columns.is_empty()) {
            (true, _) => print(
                json!({"type": "difference", "table": table, "difference": difference, "key": key, "columns": columns}),
            ),
            (false, true) => print(format_args!("{table}: {difference} {key}")),
            (false, false) => print(format_args!(
                "{table}: {difference} {key} in {}",
                columns.join(", ")
            )),
        }
        .map(drop)
    }

    pub fn conclude(&mut self, result: Verdict, reason: Option<String>) {
        (self.result, self.reason) = (result, reason);
    }

    pub fn print(self) -> Result<Verdict> {
        let Self {
            table,
            result,
            rows,
            missing,
            extra,
            different,
            changing,
            ..
        } = &self;
        let mut details = Vec::new();
        if !matches!(result, Verdict::Unverifiable | Verdict::Failed) {
            details.push(format!(
                "{rows} rows, {missing} missing, {extra} extra, {different} different"
            ));
        }
        if *changing > 0 {
            details.push(format!(
                "{changing} keys have changes that wait to be published, and were not compared"
            ));
        }
        details.extend(self.reason.clone());
        match self.json {
            true => print(json!(self))?,
            false => print(format_args!("{table}: {result} ({})", details.join("; ")))?,
        };
        Ok(self.result)
    }
}
