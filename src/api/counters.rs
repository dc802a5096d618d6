//! Named counters, for monitoring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// One number. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Adds to it.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// Replaces it.
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Reads it.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What became of an event that did not flow on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It is gone, and nobody will send it again.
    Lost,
    /// It is kept in a dead-letter channel.
    DeadLettered,
    /// The configuration said to drop it.
    Filtered,
    /// Its sender was told, and still has it.
    Refused,
}

/// One component's counters. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<Table>>);

#[derive(Debug, Default)]
struct Table {
    named: BTreeMap<&'static str, Counter>,
    fates: BTreeMap<(Fate, &'static str), Counter>,
    lost_bytes: BTreeMap<&'static str, Counter>,
}

impl Counters {
    /// The counter with one of Flume's names, such as `OpenConnectionCount`.
    pub fn named(&self, name: &'static str) -> Counter {
        self.0.lock().named.entry(name).or_default().clone()
    }

    /// The counter of events that met `fate` for a `cause` in snake case, such as `channel_full`.
    pub fn fate(&self, fate: Fate, cause: &'static str) -> Counter {
        self.0.lock().fates.entry((fate, cause)).or_default().clone()
    }

    /// The counter of input that is gone unread, in bytes, for when its events cannot be known.
    pub fn lost_bytes(&self, cause: &'static str) -> Counter {
        self.0.lock().lost_bytes.entry(cause).or_default().clone()
    }

    /// Every cause of lost bytes, with its count.
    pub fn lost_byte_values(&self) -> Vec<(&'static str, u64)> {
        self.0.lock().lost_bytes.iter().map(|(cause, counter)| (*cause, counter.get())).collect()
    }

    /// Every named counter.
    pub fn named_values(&self) -> Vec<(&'static str, u64)> {
        self.0.lock().named.iter().map(|(name, counter)| (*name, counter.get())).collect()
    }

    /// Every fate and cause, with its count.
    pub fn fate_values(&self) -> Vec<(Fate, &'static str, u64)> {
        self.0.lock().fates.iter().map(|((fate, cause), counter)| (*fate, *cause, counter.get())).collect()
    }
}
