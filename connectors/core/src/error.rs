use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the pipeline does about an error. Connectors classify; only the pipeline retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// May pass by itself: retry with back-off.
    Transient,
    /// No server answered. Transient once it has answered before; a wrong address until then.
    Unreachable,
    /// The catalog moved under a read: look again, and stop only if nothing has changed.
    Stale,
    /// Needs an operator.
    Permanent,
    /// Wrong usage or config.
    Config,
}

/// A message for an operator: the cause, and the fix where there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn stale(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Stale, message)
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }

    pub fn is_retriable(&self) -> bool {
        !matches!(self.kind, ErrorKind::Permanent | ErrorKind::Config)
    }
}

/// The innermost of a chain of errors, which says what the outer ones only wrap.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
