//! Runs the pipeline as one of several workers, once for each term.
//!
//! Invariant: nothing that a table knew in one term is used in the next. Each term reads the
//! checkpoints anew, and has ended all its tasks before it hands the tables back.

use std::sync::Arc;

use rowtide_core::{Assignment, Group, Result, Revocation};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::owner::Owner;
use super::running::Running;
use super::{Look, Pipeline};
use crate::pipeline::reader::poller::Catalog;
use crate::pipeline::status::Service;

/// What a worker keeps through all its terms.
struct Entry {
    owner: Owner,
    catalog: Arc<Catalog>,
}

impl Pipeline {
    /// Runs until `shutdown`. A worker whose tables have all stopped stays, or they would only
    /// stop again on the next one.
    pub async fn share(self, mut group: impl Group, shutdown: CancellationToken) -> Result<()> {
        let Some(entered) = shutdown.run_until_cancelled(self.enter(&mut group)).await else {
            return Ok(());
        };
        let (entry, mut term) = entered?;
        loop {
            self.serve(term, &entry, &shutdown).await?;
            if shutdown.is_cancelled() {
                return self.status.verdict();
            }
            info!("this worker waits for its next share of the tables");
            self.status.pause();
            let next = self.next_assignment(&mut group, Some(&entry.owner));
            match shutdown.run_until_cancelled(next).await {
                Some(next) => term = next?,
                None => return Ok(()),
            }
        }
    }

    /// A lone copy is fenced only once the group has proved to work.
    async fn enter(&self, group: &mut impl Group) -> Result<(Entry, Arc<dyn Assignment>)> {
        let (look, _) = self.check_usage().await?;
        let term = self.next_assignment(group, None).await?;
        let mut retry = self.retry_of(Service::StateStore);
        retry.persist(|| self.store.create()).await?;
        let owner = retry.persist(|| Owner::join(self.store.clone())).await?;
        let lone_sink = group.lone_sink();
        retry.persist(|| lone_sink.open()).await?;
        let catalog = look.first_catalog;
        Ok((Entry { owner, catalog }, term))
    }

    async fn next_assignment(
        &self,
        group: &mut impl Group,
        owner: Option<&Owner>,
    ) -> Result<Arc<dyn Assignment>> {
        let mut retry = self.retry_of(Service::Producer);
        loop {
            let term = async {
                if let Some(owner) = owner {
                    owner.check().await?;
                }
                group.next_assignment().await
            };
            match term.await {
                Ok(term) => {
                    retry.succeeded();
                    return Ok(term);
                }
                Err(error) => retry.pause(error).await?,
            }
        }
    }

    async fn serve(
        &self,
        term: Arc<dyn Assignment>,
        entry: &Entry,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        let revocation = async {
            let revocation = shutdown.run_until_cancelled(term.revocation()).await;
            revocation.unwrap_or(Revocation::Revoked)
        };
        tokio::pin!(revocation);
        let mut running = tokio::select! {
            biased;
            _ = &mut revocation => return Ok(()),
            running = self.begin(term.clone(), entry) => running?,
        };
        info!("this worker has {} tables", self.status.count(|_| true));
        let outcome = tokio::select! {
            biased;
            revocation = revocation => Ok(revocation),
            Err(error) = running.supervise() => Err(error),
        };
        let outcome = match outcome {
            Ok(Revocation::Revoked) => running.drain().await,
            Ok(Revocation::Lost) => {
                warn!("this worker was out of touch with its group, and has lost its tables");
                Ok(())
            }
            Err(error) => Err(error),
        };
        running.end().await;
        outcome
    }

    async fn begin(&self, term: Arc<dyn Assignment>, entry: &Entry) -> Result<Running> {
        let look = Look {
            first_catalog: entry.catalog.clone(),
            ..self
                .retry_of(Service::Source)
                .persist(|| self.look())
                .await?
        };
        let pipeline = Self {
            sink: term.sink(),
            store: term.store(),
            ..self.clone()
        };
        pipeline.start(entry.owner.clone(), look, Some(term)).await
    }
}
