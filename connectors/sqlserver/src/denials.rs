//! Remembers which optional statements the server has denied to the login.
//!
//! A failed statement costs its connection and an entry in the server's audit, so a poll must not
//! send it again and again.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rowtide_core::Result;

use crate::decode::Cells;
use crate::errors::{if_available, is_denial};
use crate::pool::Pool;

#[derive(Default)]
pub struct Denials(Mutex<BTreeSet<String>>);

impl Denials {
    /// Returns `None` if the server lacks what the statement reads, or has ever denied it.
    pub async fn query(&self, pool: &Pool, text: &str) -> Result<Option<Vec<Cells>>> {
        if self.denied().contains(text) {
            return Ok(None);
        }
        let result = pool.query(text).await;
        if result.as_ref().is_err_and(is_denial) {
            self.denied().insert(text.into());
        }
        if_available(result)
    }

    fn denied(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
