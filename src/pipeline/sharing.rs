//! Runs the pipeline as one of several workers, once for each term.
//!
//! Invariant: nothing that a table knew in one term is used in the next. Each term reads the
//! checkpoints anew, and has ended all its tasks before it hands the tables back.

use std::sync::Arc;

use rowtide_core::{Ending, Group, Result, Term};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Pipeline;
use super::board::Service;
use super::owner::Owner;
use super::running::Running;

impl Pipeline {
    /// Runs until `shutdown`. A worker whose tables have all stopped stays, or they would only
    /// stop again on the next one.
    pub async fn share(self, mut group: impl Group, shutdown: CancellationToken) -> Result<()> {
        let Some(owner) = shutdown.run_until_cancelled(self.enter()).await else {
            return Ok(());
        };
        let owner = owner?;
        while let Some(term) = shutdown
            .run_until_cancelled(self.next_term(&mut group, &owner))
            .await
        {
            let outcome = self.serve(term?, &owner, &shutdown).await;
            if shutdown.is_cancelled() {
                return outcome.and_then(|()| self.board.verdict());
            }
            outcome?;
            info!("this worker waits for its next share of the tables");
            self.board.clear();
        }
        Ok(())
    }

    async fn enter(&self) -> Result<Owner> {
        self.check_usage().await?;
        let mut retry = self.settings.retry();
        retry.first_contact(|| self.store.create()).await?;
        retry
            .first_contact(|| Owner::join(self.store.clone()))
            .await
    }

    async fn next_term(&self, group: &mut impl Group, owner: &Owner) -> Result<Arc<dyn Term>> {
        let mut retry = self.retry_of(Service::Producer);
        loop {
            let term = async {
                owner.check().await?;
                group.next_term().await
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
        term: Arc<dyn Term>,
        owner: &Owner,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        let ending = async {
            let ending = shutdown.run_until_cancelled(term.ending()).await;
            ending.unwrap_or(Ending::Recalled)
        };
        tokio::pin!(ending);
        let mut running = tokio::select! {
            biased;
            _ = &mut ending => return Ok(()),
            running = self.begin(term.clone(), owner) => running?,
        };
        info!("this worker has {} tables", self.board.count(|_| true));
        let outcome = tokio::select! {
            biased;
            ending = ending => Ok(ending),
            Err(error) = running.supervise() => Err(error),
        };
        let outcome = match outcome {
            Ok(Ending::Recalled) => running.drain().await,
            Ok(Ending::Lost) => {
                warn!("this worker was out of touch with its group, and has lost its tables");
                Ok(())
            }
            Err(error) => Err(error),
        };
        running.end().await;
        outcome
    }

    async fn begin(&self, term: Arc<dyn Term>, owner: &Owner) -> Result<Running> {
        let mut retry = self.retry_of(Service::Source);
        // The server has answered before, so its silence is no wrong address.
        retry.start_over();
        let look = self.look(&mut retry).await?;
        let pipeline = Self {
            sink: term.sink(),
            store: term.store(),
            ..self.clone()
        };
        pipeline.start(owner.clone(), look, Some(term)).await
    }
}
