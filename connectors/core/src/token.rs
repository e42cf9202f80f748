//! Access tokens, for the logins that take one.

use std::fmt::Debug;
use std::time::SystemTime;

use async_trait::async_trait;
use secrecy::SecretString;

use crate::Result;

#[derive(Clone, Debug)]
pub struct Token {
    pub secret: SecretString,
    pub expires: SystemTime,
}

#[async_trait]
pub trait TokenSource: Debug + Send + Sync {
    /// A token that has not expired. It is cheap while the last one is fresh.
    async fn token(&self) -> Result<Token>;

    /// Forgets the last token, which a server has refused.
    async fn discard(&self);
}
