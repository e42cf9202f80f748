//! Consumers that are kept from one read to the next, for the loader's many short reads.

use std::sync::{Arc, Mutex};

use rowtide_core::Result;

use super::range::{self, Record};
use crate::client::blocking::lock;
use crate::client::cluster::Cluster;
use crate::client::long_lived::LongLivedConsumer;

/// It grows to the number of reads that run at once, which its callers limit.
pub struct ConsumerPool {
    cluster: Arc<Cluster>,
    idle: Mutex<Vec<Arc<LongLivedConsumer>>>,
}

impl ConsumerPool {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let idle = Mutex::default();
        Self { cluster, idle }
    }

    /// Visits the committed records between two offsets of each partition.
    pub fn read(
        &self,
        topic: &str,
        from: &[i64],
        to: &[i64],
        visit: impl FnMut(Record<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let reused = lock(&self.idle).pop();
        let new = || {
            self.cluster
                .new_loader_consumer()
                .map(LongLivedConsumer::new)
        };
        let consumer = reused.map_or_else(new, Ok)?;
        let ranges = from.iter().zip(to).map(|(from, to)| *from..*to);
        consumer.read(|consumer| range::read(consumer, topic, ranges, visit))?;
        lock(&self.idle).push(consumer);
        Ok(())
    }
}
