//! Whether a target is still the table that its offsets describe.
//!
//! Invariant: offsets are never used with a table that was dropped, replaced or emptied behind the
//! loader's back. A run that meets one stops, and the next reads the topic from its start. A
//! staging table only has to exist, since its readers may empty or rotate it.

use std::collections::HashSet;

use rowtide_core::warehouse::{Apply, Destination, Progress, TargetFingerprint};
use rowtide_core::{Error, Result, TableName};
use tracing::warn;

use crate::layout::Bound;
use crate::server::{Dialect, Session};

pub struct Witness<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    pub control: &'a TableName,
}

impl Witness<'_> {
    /// The last run's progress, if the next can go on from it.
    pub async fn vet(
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
            let known = progress.footprint.as_mut()?;
            let is_replaced = known.table_id != table_id && known.control_id == control_id;
            let is_emptied = known.has_rows && !has_rows;
            (known.table_id, known.control_id) = (table_id, control_id);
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

    /// Before a batch, and again just before its rows are merged.
    pub async fn confirm(
        &self,
        session: &mut dyn Session,
        known: &TargetFingerprint,
    ) -> Result<()> {
        let fate = match session.table_id(&self.table.target).await? {
            None => "dropped",
            Some(_) if self.table.apply == Apply::Staging => return Ok(()),
            Some(id) if id != known.table_id => "replaced",
            _ if known.has_rows && !self.has_rows(session).await? => "emptied",
            _ => return Ok(()),
        };
        Err(Error::permanent(format!(
            "it has been {fate}. Start `rowtide load` again to load it afresh"
        )))
    }

    /// After a batch.
    pub async fn take(
        &self,
        session: &mut dyn Session,
        known: Option<&TargetFingerprint>,
        columns: &[Bound],
        has_merged: bool,
    ) -> Result<TargetFingerprint> {
        let (table_id, control_id) = match known {
            Some(known) => (known.table_id, known.control_id),
            None => {
                let table_id = session.table_id(&self.table.target).await?;
                (
                    table_id.unwrap_or_default(),
                    self.control_id(session).await?,
                )
            }
        };
        let mut written = known.map_or_else(Vec::new, |known| known.columns.clone());
        let earlier: HashSet<_> = known.iter().flat_map(|known| &known.columns).collect();
        for Bound { field, role, .. } in columns {
            if role.is_stored(self.table.apply) && !earlier.contains(&field.name) {
                written.push(field.name.clone());
            }
        }
        let has_rows = match known {
            _ if self.table.apply == Apply::Staging => false,
            // Only a merge may be what emptied the table.
            Some(known) if known.has_rows && !has_merged => true,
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
