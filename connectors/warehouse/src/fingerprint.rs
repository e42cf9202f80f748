//! Checks that a target is still the table that its stored offsets describe.
//!
//! Invariant: offsets are never used with a table that someone else has dropped, replaced or
//! emptied. A run that finds such a table stops, and the next run reads the topic from its start. A
//! staging table only has to exist, since its readers may empty or rotate it.

use std::collections::HashSet;

use rowtide_core::warehouse::{Apply, Destination, Progress, TargetFingerprint};
use rowtide_core::{Error, Result, TableName};
use tracing::warn;

use crate::column::Binding;
use crate::server::{Dialect, Session};

pub struct Fingerprinter<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    pub control: &'a TableName,
}

impl Fingerprinter<'_> {
    /// Returns the last run's progress if the next run can continue from it.
    pub async fn validate(
        &self,
        session: &mut dyn Session,
        last: Option<Progress>,
    ) -> Result<Option<Progress>> {
        let Some(table_id) = session.table_id(&self.table.target).await? else {
            return Ok(None);
        };
        let (control_id, has_rows) = (
            self.control_id(session).await?,
            self.has_rows(session).await?,
        );
        let is_staging = self.table.apply == Apply::Staging;
        let kept = last.and_then(|mut progress| {
            let previous = progress.fingerprint.as_mut()?;
            let is_replaced = previous.table_id != table_id && previous.control_id == control_id;
            let is_emptied = previous.has_rows && !has_rows;
            (previous.table_id, previous.control_id) = (table_id, control_id);
            let is_valid = is_staging || !(is_emptied || is_replaced);
            is_valid.then_some(progress)
        });
        if kept.is_none() && has_rows {
            if is_staging {
                return Err(Error::permanent(format!(
                    "it has rows but no offsets in {}, so events could be appended twice. Empty \
                     it, or choose another target",
                    self.control
                )));
            }
            warn!(
                "it has rows already, and those that the topic lacks stay as they are. See \
                 \"Reloading a table\" in docs/warehouse.md"
            );
        }
        Ok(kept)
    }

    /// Fails if the table has been dropped, replaced or emptied since `previous` was taken. It is
    /// called before a batch, and again just before the batch's rows are merged.
    pub async fn check_unchanged(
        &self,
        session: &mut dyn Session,
        previous: &TargetFingerprint,
    ) -> Result<()> {
        let change = match session.table_id(&self.table.target).await? {
            None => "dropped",
            Some(_) if self.table.apply == Apply::Staging => return Ok(()),
            Some(id) if id != previous.table_id => "replaced",
            _ if previous.has_rows && !self.has_rows(session).await? => "emptied",
            _ => return Ok(()),
        };
        Err(Error::permanent(format!(
            "it has been {change}. Start `rowtide load` again to load it afresh"
        )))
    }

    /// Returns the table's fingerprint after a batch.
    pub async fn take(
        &self,
        session: &mut dyn Session,
        previous: Option<&TargetFingerprint>,
        columns: &[Binding],
        has_merged: bool,
    ) -> Result<TargetFingerprint> {
        let (table_id, control_id) = match previous {
            Some(previous) => (previous.table_id, previous.control_id),
            None => {
                let table_id = session.table_id(&self.table.target).await?;
                (
                    table_id.unwrap_or_default(),
                    self.control_id(session).await?,
                )
            }
        };
        let mut written = previous.map_or_else(Vec::new, |previous| previous.columns.clone());
        let earlier: HashSet<_> = previous
            .iter()
            .flat_map(|previous| &previous.columns)
            .collect();
        for Binding { field, role, .. } in columns {
            if role.is_stored(self.table.apply) && !earlier.contains(&field.name) {
                written.push(field.name.clone());
            }
        }
        let has_rows = match previous {
            _ if self.table.apply == Apply::Staging => false,
            // Without a merge this batch cannot have emptied the table. If someone else did, the
            // next check has to notice that.
            Some(previous) if previous.has_rows && !has_merged => true,
            _ => self.has_rows(session).await?,
        };
        Ok(TargetFingerprint {
            table_id,
            control_id,
            columns: written,
            has_rows,
        })
    }

    async fn control_id(&self, session: &mut dyn Session) -> Result<i64> {
        Ok(session.table_id(self.control).await?.unwrap_or_default())
    }

    async fn has_rows(&self, session: &mut dyn Session) -> Result<bool> {
        let target = self.dialect.table(&self.table.target);
        let any_row = format!("SELECT 1 WHERE EXISTS (SELECT 1 FROM {target})");
        Ok(!session.query(&any_row, &[]).await?.is_empty())
    }
}
