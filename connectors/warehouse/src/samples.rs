//! Remembers the row that the loader changed last, to notice when the table loses that change.
//!
//! A table that is truncated and seeded, or filled from an older copy, keeps its id and has rows.
//! But it no longer has that row as the loader left it. A sample proves nothing about other rows.

use std::collections::BTreeMap;

use rowtide_core::warehouse::{Apply, Destination, SampleRow, WrittenColumn};
use rowtide_core::{Result, Value};

use crate::column::{Column, Description};
use crate::server::{Dialect, Session, Syntax, first_rows, joined, text};
use crate::target::{Target, not_kept};

type Key = BTreeMap<String, String>;

pub struct Sampler<'a> {
    dialect: &'a dyn Dialect,
    table: &'a Destination,
    description: &'a Description,
    columns: Vec<&'a Column>,
    /// Picks a history's current version, since a key may have any number of closed ones.
    filter: Option<String>,
}

impl<'a> Sampler<'a> {
    pub fn new(
        dialect: &'a dyn Dialect,
        table: &'a Destination,
        description: &'a Description,
        written: &[WrittenColumn],
    ) -> Self {
        let is_flag = |column: &&Column| {
            let flag = table.active_column.as_ref();
            flag.is_some_and(|flag| flag.to_lowercase() == column.name.to_lowercase())
        };
        let is_written = |c: &&Column| written.iter().any(|w| w.target == c.name) || is_flag(c);
        let current = description.columns.iter().find(is_flag).map(|flag| {
            let yes = table.active_values.as_ref().map_or("1", |[yes, _]| yes);
            let (name, yes) = (dialect.quote(&flag.name), dialect.literal(yes));
            format!("t.{name} = CAST({yes} AS {})", flag.declared)
        });
        Self {
            columns: description.columns.iter().filter(is_written).collect(),
            filter: current.filter(|_| table.apply == Apply::History),
            dialect,
            table,
            description,
        }
    }

    /// Locks the sampled rows, so that nobody empties the table before the transaction ends.
    pub async fn are_unchanged(
        &self,
        session: &mut dyn Session,
        samples: &[SampleRow],
    ) -> Result<bool> {
        for sample in samples {
            let Some(now) = self.read(session, sample.key.clone()).await? else {
                continue;
            };
            // A column that was retyped or dropped may give other text for the same values.
            let is_same = match now.columns == sample.columns {
                true => now.values == sample.values,
                false => now.values.is_some() == sample.values.is_some(),
            };
            if !is_same {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Samples the key that changed last. If it has no row, an earlier sample that has one is kept too.
    pub async fn take(
        &self,
        session: &mut dyn Session,
        target: &Target<'_>,
        changed_key: Option<Vec<String>>,
        earlier: &[SampleRow],
    ) -> Result<Vec<SampleRow>> {
        let earlier = earlier.iter().map(|sample| sample.key.clone());
        let mut samples = Vec::<SampleRow>::new();
        for key in changed_key
            .map(|key| named(target, key))
            .into_iter()
            .chain(earlier)
        {
            let sample = self.read(session, key).await?;
            samples.extend(sample.filter(|sample| samples.is_empty() || sample.values.is_some()));
            if samples.last().is_some_and(|sample| sample.values.is_some()) {
                break;
            }
        }
        Ok(samples)
    }

    /// A member that the source never had usually has the lowest key, so this takes the highest.
    pub async fn take_highest(
        &self,
        session: &mut dyn Session,
        target: &Target<'_>,
    ) -> Result<Option<SampleRow>> {
        let key = || {
            target
                .key()
                .into_iter()
                .map(|binding| target.stored(binding))
        };
        let highest = format!(
            "SELECT {} FROM {} AS t WHERE {} AND {} ORDER BY {} DESC {}",
            target.key_as_text(|binding| target.stored(binding)),
            target.name,
            joined(key().map(|column| format!("{column} IS NOT NULL")), " AND "),
            not_kept(self.table),
            joined(key(), " DESC, "),
            first_rows(1)
        );
        let Some(row) = session.query(&highest, &[]).await?.pop() else {
            return Ok(None);
        };
        self.read(
            session,
            named(target, row.into_iter().filter_map(text).collect()),
        )
        .await
    }

    /// Returns `None` if the table no longer has the key's columns.
    async fn read(&self, session: &mut dyn Session, key: Key) -> Result<Option<SampleRow>> {
        let dialect = self.dialect;
        let Syntax {
            parameter,
            lock_hint,
            lock_clause,
            ..
        } = dialect.syntax();
        let stored = |column: &Column| format!("t.{}", dialect.quote(&column.name));
        let condition = |(name, number): (&String, usize)| {
            let column = self.description.columns.iter().find(|c| c.name == *name)?;
            let value = dialect.parse_text(column, &format!("{parameter}{number}"));
            Some(format!("{} = {value}", stored(column)))
        };
        let conditions: Option<Vec<_>> = key.keys().zip(1..).map(condition).collect();
        let Some(conditions) = conditions.filter(|_| !self.columns.is_empty()) else {
            return Ok(None);
        };
        let query = format!(
            "SELECT {} FROM {} AS t{lock_hint} WHERE {}{lock_clause}",
            joined(
                self.columns.iter().map(|c| dialect.to_text(c, &stored(c))),
                ", "
            ),
            dialect.table(&self.table.target),
            joined(conditions.into_iter().chain(self.filter.clone()), " AND "),
        );
        let parameters = Vec::from_iter(key.values().cloned().map(Value::Text));
        let rows = session.query(&query, &parameters).await?.into_iter();
        let of_rows = rows.map(|row| checksum(row.into_iter().map(text)));
        let types = self.columns.iter().flat_map(|c| [&c.name, &c.declared]);
        Ok(Some(SampleRow {
            columns: checksum(types.cloned().map(Some)),
            values: of_rows.reduce(u32::wrapping_add),
            key,
        }))
    }
}

fn named(target: &Target, values: Vec<String>) -> Key {
    let names = target
        .key()
        .into_iter()
        .map(|binding| binding.column.name.clone());
    names.zip(values).collect()
}

/// No UTF-8 text has either of the bytes that end a value.
fn checksum(values: impl Iterator<Item = Option<String>>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for value in values {
        hasher.update(value.as_deref().unwrap_or_default().as_bytes());
        hasher.update(&[if value.is_some() { 0xff } else { 0xfe }]);
    }
    hasher.finalize()
}
