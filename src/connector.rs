//! The names that `verify` and `dry_run` import.

use rowtide_core::Result;

use crate::config::Config;
pub use crate::connector_view::ConnectorView as Connector;
pub use crate::requests::submit::Draft as Order;

impl Connector {
    pub async fn look_at(config: &Config) -> Result<Self> {
        Self::read(config).await
    }

    pub async fn look_again(&mut self, config: &Config) -> Result<()> {
        self.refresh(config).await
    }

    pub async fn post(&self, draft: Order) -> Result<String> {
        crate::requests::submit::post_repair(self, draft).await
    }
}
