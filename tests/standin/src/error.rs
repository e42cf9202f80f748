//! Errors as the server reports them: a number, the class that goes with it, and a message.

use std::fmt::{self, Display};

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// The number for whatever the stand-in does not know. No error of the real engine has it.
const UNSUPPORTED: u32 = 59999;
/// Internal numbers that never reach the wire.
const CANCELLED: u32 = 1;
const DISCONNECTED: u32 = 2;

#[derive(Clone, Debug)]
pub struct SqlError {
    pub number: u32,
    pub class: u8,
    pub state: u8,
    pub message: String,
}

/// How much work an error takes down with it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Statement,
    Batch,
    Transaction,
    Connection,
}

/// Builds the error `number` with a formatted message.
macro_rules! error {
    ($number:expr, $($message:tt)+) => {
        $crate::error::SqlError::new($number, format!($($message)+))
    };
}

/// Returns the error `number` with a formatted message.
macro_rules! bail {
    ($($error:tt)+) => { return Err(error!($($error)+)) };
}

/// Returns an error that names what the stand-in cannot do.
macro_rules! unsupported {
    ($($what:tt)+) => {
        return Err($crate::error::SqlError::unsupported(format_args!($($what)+)))
    };
}

impl SqlError {
    pub fn new(number: u32, message: String) -> Self {
        let class = match number {
            3701 | 4060 => 11,
            601 => 12,
            1205 => 13,
            229 | 262 | 300 | 916 | 921 | 922 | 924 | 926 | 927 | 941 | 942 | 976 | 978 | 982
            | 983 | 988 | 2601 | 2627 | 18401 | 18456 => 14,
            102 | 109 | 110 | 134 | 137 | 156 | 166 | 174 | 195 | 1014 | 1033 | 1034 | 1038
            | 4145 | 10738 => 15,
            701 | 8645 | 40197 | 40613 => 17,
            1204 => 19,
            10928 | 10929 | 40501 => 20,
            596 | 615 => 21,
            _ => 16,
        };
        let state = if number == 313 { 3 } else { 1 };
        Self {
            number,
            class,
            state,
            message,
        }
    }

    pub fn unsupported(what: impl Display) -> Self {
        error!(UNSUPPORTED, "The stand-in does not support {what}.")
    }

    /// The error that a planted fault raises.
    pub fn staged(number: u32) -> Self {
        let message = match number {
            601 => "Could not continue scan with NOLOCK due to data movement.",
            1205 => "Transaction was deadlocked and has been chosen as the deadlock victim.",
            1222 => "Lock request time out period exceeded.",
            3906 => "Failed to update database because the database is read-only.",
            18456 => "Login failed.",
            _ => "A test staged this error.",
        };
        Self::new(number, message.into())
    }

    /// The client sent an attention.
    pub fn cancelled() -> Self {
        error!(CANCELLED, "cancelled")
    }

    /// The socket is gone, or is to be closed without a word.
    pub fn disconnected() -> Self {
        error!(DISCONNECTED, "disconnected")
    }

    pub fn is_unsupported(&self) -> bool {
        self.number == UNSUPPORTED
    }

    pub fn is_cancelled(&self) -> bool {
        self.number == CANCELLED
    }

    pub fn is_disconnected(&self) -> bool {
        self.number == DISCONNECTED
    }

    /// Whether a client can see it, and so whether TRY can catch it.
    pub fn is_reportable(&self) -> bool {
        !self.is_cancelled() && !self.is_disconnected()
    }

    pub fn reach(&self) -> Reach {
        match self.number {
            _ if self.class >= 20 => Reach::Connection,
            DISCONNECTED => Reach::Connection,
            241 | 245 | 1205 | 3951 | 3952 | 3958 | 3960 | 3961 | 8114 | 8169 => Reach::Transaction,
            201
            | 220
            | 229
            | 242
            | 266
            | 515
            | 544
            | 545
            | 547
            | 1222
            | 2601
            | 2627
            | 2628
            | 2714
            | 2812
            | 3701
            | 3902
            | 3903
            | 4711
            | 7139
            | 8115
            | 8134
            | 15000..=15999
            | 22000..=22999 => Reach::Statement,
            _ => Reach::Batch,
        }
    }
}

impl Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.number, self.message)
    }
}

impl std::error::Error for SqlError {}

impl From<std::io::Error> for SqlError {
    fn from(_: std::io::Error) -> Self {
        Self::disconnected()
    }
}
