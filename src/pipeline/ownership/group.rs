//! A worker's membership of the group that divides a connector's tables.
//!
//! Invariant: a worker fences a process that runs alone only after the group has given it an
//! assignment. So a worker that cannot join does not stop a connector that works.

use std::sync::Arc;

use rowtide_core::{Assignment, Group, Result, StateStore};

use super::claim::Claim;
use crate::pipeline::status::Service;
use crate::task::retry::Retry;

pub struct Membership<G> {
    group: G,
    pub claim: Claim,
}

impl<G: Group> Membership<G> {
    /// Also returns the worker's first assignment.
    pub async fn join(
        mut group: G,
        store: &Arc<dyn StateStore>,
        retry_of: impl Fn(Service) -> Retry,
    ) -> Result<(Self, Arc<dyn Assignment>)> {
        let assignment = next_assignment(&mut group, None, retry_of(Service::Producer)).await?;
        let mut retry = retry_of(Service::StateStore);
        retry.repeat(|| store.create()).await?;
        let claim = retry.repeat(|| Claim::join(store.clone())).await?;
        let lone_sink = group.lone_sink();
        retry.repeat(|| lone_sink.open()).await?;
        Ok((Self { group, claim }, assignment))
    }

    pub async fn next_assignment(&mut self, retry: Retry) -> Result<Arc<dyn Assignment>> {
        next_assignment(&mut self.group, Some(&self.claim), retry).await
    }
}

async fn next_assignment(
    group: &mut impl Group,
    claim: Option<&Claim>,
    mut retry: Retry,
) -> Result<Arc<dyn Assignment>> {
    loop {
        let attempt = async {
            if let Some(claim) = claim {
                claim.check().await?;
            }
            group.next_assignment().await
        };
        match attempt.await {
            Ok(assignment) => {
                retry.succeeded();
                return Ok(assignment);
            }
            Err(error) => retry.pause(error).await?,
        }
    }
}
