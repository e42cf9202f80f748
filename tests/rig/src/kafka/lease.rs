//! The one [`Cluster`] of a test binary, which starts on first use and ends with the binary.
//!
//! A scenario gets it with every node in sync, whatever became of the scenario before.

use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Cluster;
use super::broker::jars_for_test;
use super::cluster::lock;

static CLUSTER: OnceLock<Cluster> = OnceLock::new();
static USERS: RwLock<()> = RwLock::new(());
/// The next user resets the cluster, because a scenario that is unwinding cannot wait for that.
static NEEDS_RESET: Mutex<bool> = Mutex::new(false);

pub(crate) struct Lease {
    pub cluster: &'static Cluster,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _exclusive: Option<RwLockWriteGuard<'static, ()>>,
}

impl Lease {
    pub fn shared() -> Self {
        Self {
            _shared: Some(USERS.read().unwrap_or_else(PoisonError::into_inner)),
            _exclusive: None,
            cluster: reset_cluster(true),
        }
    }

    pub fn exclusive() -> Self {
        Self {
            _shared: None,
            _exclusive: Some(USERS.write().unwrap_or_else(PoisonError::into_inner)),
            cluster: reset_cluster(false),
        }
    }
}

fn reset_cluster(is_shared: bool) -> &'static Cluster {
    let cluster = CLUSTER.get_or_init(|| Cluster::start_strict(&jars_for_test()));
    let mut needs_reset = lock(&NEEDS_RESET);
    if *needs_reset {
        cluster.reset();
    }
    *needs_reset = !is_shared;
    cluster.is_shared.store(is_shared, Ordering::SeqCst);
    cluster
}
