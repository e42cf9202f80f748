//! Checks that a target is still the table that its stored offsets describe.
//!
//! Invariant: offsets are never used with a table that someone else has dropped, replaced or
//! emptied. A run that finds such a table stops, and the next run reads the topic from its start. A
//! staging table only has to exist, since its readers may empty or rotate it.

use rowtide_core::warehouse::{
    Apply, Destination, FilledBy, Progress, Reconcile, TargetFingerprint, WrittenColumn,
};
use rowtide_core::{Error, ErrorKind, Result, TableName};

use crate::column::Description;
use crate::samples::Sampler;
use crate::server::{Dialect, Session, exists};
use crate::table::check_obstacles;
use crate::target::{Target, not_kept};

pub struct Fingerprinter<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    pub control: &'a TableName,
}

impl Fingerprinter<'_> {
    /// Returns the progress that the next run begins with.
    pub async fn validate(
        &self,
        session: &mut dyn Session,
        last: Option<Progress>,
        topic: &str,
    ) -> Result<Progress> {
        let mut fresh = Progress::new(topic, self.table.apply);
        let Some(description) = session.describe(&self.table.target).await? else {
            return Ok(fresh);
        };
        check_obstacles(self.table, &description)?;
        let table_id = description.id;
        let control_id = session.table_id(self.control).await?.unwrap_or_default();
        let has_rows = self.has_rows(session).await?;
        let is_staging = self.table.apply == Apply::Staging;
        fresh.pending = last.as_ref().and_then(|last| last.pending);
        let Some((mut previous, mut last)) = last.and_then(|l| Some((l.fingerprint.clone()?, l)))
        else {
            return match is_staging && has_rows {
                false => Ok(fresh),
                true => Err(Error::permanent(format!(
                    "it has rows but no offsets in {}, so events could be appended twice. Empty \
                     it, or choose another target",
                    self.control
                ))),
            };
        };
        let is_replaced = previous.table_id != table_id && previous.control_id == control_id;
        let is_emptied = previous.has_rows && !has_rows;
        (previous.table_id, previous.control_id) = (table_id, control_id);
        if is_staging || !(is_emptied || is_replaced) {
            last.fingerprint = Some(previous);
            return Ok(last);
        }
        fresh.require(Reconcile::Restore);
        if !is_replaced && last.apply == fresh.apply {
            (previous.has_rows, previous.samples) = (false, Vec::new());
            fresh.fingerprint = Some(previous);
        }
        Ok(fresh)
    }

    /// Fails if the table has been dropped, replaced or emptied since `previous` was taken. Returns
    /// false if it has lost the loader's last changes in some other way.
    pub async fn is_unchanged(
        &self,
        session: &mut dyn Session,
        description: Option<&Description>,
        previous: &TargetFingerprint,
    ) -> Result<bool> {
        let change = match description {
            None => "dropped",
            Some(_) if self.table.apply == Apply::Staging => return Ok(true),
            Some(description) if description.id != previous.table_id => "replaced",
            Some(description) => {
                let sampler =
                    Sampler::new(self.dialect, self.table, description, &previous.columns);
                let is_unchanged = sampler.are_unchanged(session, &previous.samples).await?;
                let has_sample =
                    is_unchanged && previous.samples.iter().any(|s| s.values.is_some());
                if has_sample || !previous.has_rows || self.has_rows(session).await? {
                    return Ok(is_unchanged);
                }
                "emptied"
            }
        };
        Err(Error::permanent(format!(
            "it has been {change}. Start `rowtide load` again to load it afresh"
        )))
    }

    /// Returns the table's fingerprint after a write. `changed_key` is that of a row that changed.
    pub async fn take(
        &self,
        session: &mut dyn Session,
        progress: &Progress,
        (target, description): (&Target<'_>, &Description),
        columns: Vec<WrittenColumn>,
        changed_key: Option<Vec<String>>,
    ) -> Result<TargetFingerprint> {
        let previous = progress.fingerprint.as_ref();
        let control_id = match previous {
            Some(previous) => previous.control_id,
            None => session.table_id(self.control).await?.unwrap_or_default(),
        };
        let mut samples = Vec::new();
        if self.table.apply != Apply::Staging {
            let earlier = previous.map_or(&[][..], |previous| &previous.samples);
            let sampler = Sampler::new(self.dialect, self.table, description, &columns);
            samples = sampler.take(session, target, changed_key, earlier).await?;
            // Another tool's rows are its users' to edit, until a reconcile has made them the loader's.
            if samples.iter().all(|s| s.values.is_none()) && progress.filled_by != FilledBy::Other {
                samples.extend(sampler.take_highest(session, target).await?);
            }
        }
        let has_rows = self.table.apply != Apply::Staging
            && (samples.iter().any(|sample| sample.values.is_some())
                || self.has_rows(session).await?);
        let source_id = self.table.source_columns.object_id;
        Ok(TargetFingerprint {
            table_id: description.id,
            source_id: source_id.or(previous.and_then(|previous| previous.source_id)),
            mapping: self.table.columns.clone(),
            control_id,
            columns,
            has_rows,
            samples,
        })
    }

    pub async fn has_rows(&self, session: &mut dyn Session) -> Result<bool> {
        let (target, not_kept) = (self.dialect.table(&self.table.target), not_kept(self.table));
        let query = format!("SELECT 1 FROM {target} AS t WHERE {not_kept}");
        let found = exists(session, &query).await;
        found.map_err(|error| match (&self.table.keep_where, error.kind) {
            (None, _) | (_, ErrorKind::Transient) => error,
            _ => error.context("cannot evaluate keep_where"),
        })
    }
}
