//! Filling and draining a channel.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::Channel;
use logchute::channel::memory::{MemoryChannel, Options};
use logchute::{Batch, Event};

/// A memory channel that refuses at once when it is full.
pub fn memory(capacity: u64, transaction_capacity: usize) -> Arc<dyn Channel> {
    let options =
        Options { capacity, transaction_capacity, keep_alive: Duration::ZERO, ..Options::default() };
    Arc::new(MemoryChannel::new(options))
}

/// Puts the events, in as many transactions as they need.
pub fn put(channel: &dyn Channel, events: &[Event]) {
    for events in events.chunks(channel.transaction_capacity()) {
        channel.put_batch(&events.iter().collect(), "", &[]).unwrap();
    }
}

/// Takes and commits all that is ready.
pub fn take_all(channel: &dyn Channel) -> Batch {
    let mut all = Batch::new();
    loop {
        let mut take = channel.start_take();
        if take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap() == 0 {
            return all;
        }
        take.events().iter().for_each(|event| all.push(event));
        take.commit("sink:test", &[]).unwrap();
    }
}
