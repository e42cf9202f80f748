//! Keeps a pool with read-only intent from reading a replica that lags.
//!
//! Invariant: a leased connection's server has reached every head that the pool has reported.
//! A range ends at a head from one connection and is read on another. On a replica that lacked
//! its last changes, it would look complete.

use std::sync::{Mutex, PoisonError};

use rowtide_core::{Error, Lsn, Result};

use crate::decode::Cells;
use crate::errors::classify;
use crate::pool::Session;

#[derive(Default)]
pub struct NewestHead(Mutex<Option<Lsn>>);

impl NewestHead {
    /// Returns the newest so far.
    pub fn raise(&self, max_position: Option<Lsn>) -> Option<Lsn> {
        let mut newest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *newest = max_position.max(*newest);
        *newest
    }

    pub async fn check_reached(&self, session: &mut Session) -> Result<()> {
        let newest = self.raise(None);
        if session.max_position < newest {
            let response = session
                .client
                .simple_query("SELECT sys.fn_cdc_get_max_lsn()");
            let row = response.await.map_err(classify)?.into_row().await;
            let max_position = row.map_err(classify)?.map(|row| Cells::new(row).maybe());
            session.max_position = max_position.transpose()?.flatten();
        }
        match newest.filter(|_| session.max_position < newest) {
            None => Ok(()),
            Some(newest) => Err(Error::transient(format!(
                "the replica that answered is behind {newest}, which an earlier answer had \
                 reached. If this lasts, name one replica in source.host, or after a restore \
                 restart rowtide"
            ))),
        }
    }
}
