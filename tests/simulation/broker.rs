//! A model of Kafka: a one-partition topic for each table, the state, and one transactional id.

use std::collections::BTreeMap;

use rowtide_core::{Entries, Error, Op, Result, StateKey};

use super::database::{Key, Stamp};

/// An event, as a consumer sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub table: usize,
    pub op: Op,
    pub key: Key,
    pub before: Option<Stamp>,
    pub after: Option<Stamp>,
    /// The other values of `after` that are not NULL, by field.
    pub fields: BTreeMap<String, i64>,
    pub commit: Option<u64>,
    pub epoch: u32,
    pub position: String,
    /// Written by someone else, for a repair to put right.
    pub is_forged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionState {
    Open,
    Committed,
    Aborted,
}

#[derive(Default)]
pub struct Broker {
    /// Every topic's records, in the order of their arrival. An index here is an offset.
    pub log: Vec<(Message, TransactionState)>,
    /// For each topic that was deleted and made again, its new id and its first offset.
    remade: BTreeMap<usize, (u32, usize)>,
    pub checkpoints: Entries,
    pub posts: Entries,
    /// Only the producer that holds this epoch may use transactions.
    producer_epoch: u64,
    /// The checkpoints of the open transaction.
    open: Option<Entries>,
}

impl Broker {
    pub fn topic_id(&self, table: usize) -> String {
        self.remade.get(&table).map_or(0, |(id, _)| *id).to_string()
    }

    /// Deletes a topic with its records, and makes another of the same name.
    pub fn remake_topic(&mut self, table: usize) {
        let (id, start) = self.remade.entry(table).or_default();
        (*id, *start) = (*id + 1, self.log.len());
    }

    /// A topic's records, with their offsets.
    fn records(&self, table: usize) -> impl Iterator<Item = (usize, &Message, TransactionState)> {
        let start = self.remade.get(&table).map_or(0, |(_, start)| *start);
        let records = (start..).zip(&self.log[start..]);
        let records = records.filter(move |(_, (message, _))| message.table == table);
        records.map(|(offset, (message, fate))| (offset, message, *fate))
    }

    /// Aborts the open transaction, and returns the next producer's epoch.
    pub fn fence(&mut self) -> u64 {
        self.end(TransactionState::Aborted);
        self.producer_epoch += 1;
        self.producer_epoch
    }

    /// The epoch of the producer that has a transaction open.
    pub fn open_transaction(&self) -> Option<u64> {
        self.open.as_ref().map(|_| self.producer_epoch)
    }

    /// `epoch` is `None` for a producer without transactions, here and below.
    pub fn append(&mut self, epoch: Option<u64>, messages: &[Message]) -> Result<()> {
        let fate = match self.transaction(epoch)? {
            Some(_) => TransactionState::Open,
            None => TransactionState::Committed,
        };
        self.log
            .extend(messages.iter().map(|message| (message.clone(), fate)));
        Ok(())
    }

    pub fn save(&mut self, epoch: Option<u64>, key: StateKey, checkpoint: Vec<u8>) -> Result<()> {
        match self.transaction(epoch)? {
            Some(open) => open.insert(key, checkpoint),
            None => self.checkpoints.insert(key, checkpoint),
        };
        Ok(())
    }

    pub fn commit(&mut self, epoch: Option<u64>) -> Result<()> {
        if self.transaction(epoch)?.is_some() {
            self.end(TransactionState::Committed);
        }
        Ok(())
    }

    fn transaction(&mut self, epoch: Option<u64>) -> Result<Option<&mut Entries>> {
        match epoch {
            None => Ok(None),
            Some(epoch) if epoch == self.producer_epoch => {
                Ok(Some(self.open.get_or_insert_default()))
            }
            Some(_) => Err(Error::transient("the producer's epoch is old")),
        }
    }

    fn end(&mut self, fate: TransactionState) {
        let checkpoints = self
            .open
            .take()
            .filter(|_| fate == TransactionState::Committed);
        self.checkpoints.extend(checkpoints.unwrap_or_default());
        let newest_first = self.log.iter_mut().rev().map(|(_, fate)| fate);
        for open in newest_first.take_while(|fate| **fate == TransactionState::Open) {
            *open = fate;
        }
    }

    /// What a read-committed consumer sees.
    pub fn committed(&self, table: usize) -> impl Iterator<Item = &Message> {
        let is_committed =
            |(_, message, fate)| (fate == TransactionState::Committed).then_some(message);
        self.records(table).filter_map(is_committed)
    }

    /// What a read-uncommitted consumer sees.
    pub fn uncommitted(&self, table: usize) -> impl Iterator<Item = &Message> {
        self.records(table).map(|(_, message, _)| message)
    }

    /// The live keys whose last committed record lies before `end`.
    pub fn untouched_since(&self, table: usize, end: usize) -> Vec<Key> {
        let mut is_untouched = BTreeMap::new();
        for (offset, message, fate) in self.records(table) {
            if fate == TransactionState::Committed {
                is_untouched.insert(message.key, offset < end && message.after.is_some());
            }
        }
        is_untouched.retain(|_, is_untouched| *is_untouched);
        is_untouched.into_keys().collect()
    }
}
