//! Lets a table that has a read permit describe the tables that wait for one, in the same statements.
//!
//! Invariant: a description is read after its table asked for it. A table that gets none from another
//! describes itself, so it meets only its own errors.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowtide_core::{CaptureId, DESCRIBED_TOGETHER, Description, Result, Source, TableFacts};
use tokio::sync::oneshot;
use tracing::debug;

use crate::task::activity::Activity;
use crate::task::permits::Permits;

type Waiter = ((TableFacts, CaptureId), oneshot::Sender<Description>);

/// The tables that wait, by object id.
#[derive(Clone, Default)]
pub(super) struct DescribeQueue(Arc<Mutex<BTreeMap<i32, Waiter>>>);

impl DescribeQueue {
    pub async fn describe(
        &self,
        source: &dyn Source,
        (table, capture): (&TableFacts, &CaptureId),
        reads: &Permits,
        activity: &Activity,
    ) -> Result<Description> {
        let (sender, mut answer) = oneshot::channel();
        let waiter = ((table.clone(), capture.clone()), sender);
        self.waiters().insert(table.object_id, waiter);
        let permit = tokio::select! {
            biased;
            Ok(description) = &mut answer => {
                activity.note_preparation();
                return Ok(description);
            }
            permit = reads.acquire(activity) => permit,
        };
        let group = self.take_group(table.object_id);
        let (tables, senders): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        if tables.len() > 1 {
            let found = source.describe_together(&tables).await;
            let found = found.inspect_err(|error| debug!("each table describes itself: {error}"));
            for (sender, description) in senders.into_iter().zip(found.unwrap_or_default()) {
                if let Some(description) = description {
                    let _ = sender.send(description);
                }
            }
        } else {
            drop(senders);
        }
        // If another table's group had this one, its answer is on the way.
        if !answer.is_terminated()
            && let Ok(description) = answer.await
        {
            activity.note_preparation();
            return Ok(description);
        }
        let description = source.describe(table, capture).await?;
        activity.note_preparation();
        drop(permit);
        Ok(description)
    }

    /// It is empty if the table is no longer waiting.
    fn take_group(&self, object_id: i32) -> Vec<Waiter> {
        let mut waiters = self.waiters();
        let mut group = Vec::from_iter(waiters.remove(&object_id));
        while (1..DESCRIBED_TOGETHER).contains(&group.len())
            && let Some((_, waiter)) = waiters.pop_first()
        {
            group.extend(Some(waiter).filter(|(_, sender)| !sender.is_closed()));
        }
        group
    }

    fn waiters(&self) -> MutexGuard<'_, BTreeMap<i32, Waiter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
