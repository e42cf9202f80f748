use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the pipeline does about an error. A connector only classifies an error, and never retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It may go away by itself, so the call is retried with back-off.
    Transient,
    /// No server answered. This is retried if the server has answered before. Otherwise the address
    /// is taken to be wrong.
    Unreachable,
    /// The catalog changed during a read. It is read again, and the table stops only if the error
    /// keeps coming back.
    Stale,
    /// The work was too large for one of the warehouse's limits. Less of it may succeed.
    Limit,
    /// The warehouse cannot take a value, or a row. Other rows may succeed.
    Refused,
    /// An operator must fix it.
    Permanent,
    /// The command line or the config is wrong.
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

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }

    pub fn is_retriable(&self) -> bool {
        use ErrorKind::{Config, Permanent, Refused};
        !matches!(self.kind, Refused | Permanent | Config)
    }
}

/// The innermost of a chain of errors, which says what the outer ones only wrap.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
