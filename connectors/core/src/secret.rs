//! Passwords and client secrets, which may change while the process runs.

use std::fmt;
use std::sync::Arc;

use secrecy::SecretString;

/// Each login asks for the current value and keeps no copy, so a rotated secret takes effect.
#[derive(Clone)]
pub struct Secret(Arc<dyn Fn() -> SecretString + Send + Sync>);

impl Secret {
    pub fn from_fn(current: impl Fn() -> SecretString + Send + Sync + 'static) -> Self {
        Self(Arc::new(current))
    }

    pub fn fixed(secret: impl Into<SecretString>) -> Self {
        let secret = secret.into();
        Self::from_fn(move || secret.clone())
    }

    pub fn current(&self) -> SecretString {
        self.0()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
