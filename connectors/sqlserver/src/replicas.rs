//! Keeps a pool with read-only intent from reading a replica that lags.
//!
//! Invariant: the server of a leased connection has reached every max LSN that the pool has
//! reported. A change range ends at a max LSN that one connection fetched, and is read on another.
//! On a replica that lacked the range's last changes, the read would succeed and miss them.

use std::sync::{Mutex, PoisonError};

use rowtide_core::{Error, Lsn, Result};

use crate::connect::Session;
use crate::decode::Cells;
use crate::errors::classify;

#[derive(Default)]
pub struct ReplicaGuard(Mutex<Option<Lsn>>);

impl ReplicaGuard {
    /// Records a max LSN, and returns the highest so far.
    pub fn raise(&self, max_lsn: Option<Lsn>) -> Option<Lsn> {
        let mut highest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *highest = max_lsn.max(*highest);
        *highest
    }

    pub async fn check_reached(&self, session: &mut Session) -> Result<()> {
        let highest = self.raise(None);
        if session.max_lsn < highest {
            let response = session
                .client
                .simple_query("SELECT sys.fn_cdc_get_max_lsn()");
            let row = response.await.map_err(classify)?.into_row().await;
            let max_lsn = row.map_err(classify)?.map(|row| Cells::new(row).optional());
            session.max_lsn = max_lsn.transpose()?.flatten();
        }
        match highest.filter(|_| session.max_lsn < highest) {
            None => Ok(()),
            Some(highest) => Err(Error::transient(format!(
                "the replica that answered is behind {highest}, which an earlier answer had \
                 reached. If this lasts, name one replica in source.host, or after a restore \
                 restart rowtide"
            ))),
        }
    }
}
