//! Threads that keep several of a sink's blocking requests in flight.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use parking_lot::Mutex;

use crate::api::progress::Progress;
use crate::api::{Acknowledgement, Answer, ComponentError, catch_panic};

/// What a sink lets its user ask for. Each has a thread and a connection.
#[cfg(feature = "network")]
pub(super) const MAX_IN_FLIGHT: usize = 64;

type Job = (Acknowledgement, Box<dyn FnOnce() -> Answer + Send>);

/// They outlast the sink's failures, so requests that hang cannot pile up threads. Nobody waits for them to end.
pub(super) struct Senders {
    jobs: Sender<Job>,
    queue: Arc<Mutex<Receiver<Job>>>,
    threads: usize,
}

impl Default for Senders {
    fn default() -> Self {
        let (jobs, queue) = channel();
        Self { jobs, queue: Arc::new(Mutex::new(queue)), threads: 0 }
    }
}

impl Senders {
    /// Makes the call on one of at most `in_flight` threads, or on this one if that is 1, and gives its answer.
    pub fn run(
        &mut self,
        in_flight: usize,
        acknowledgement: Acknowledgement,
        send: impl FnOnce() -> Answer + Send + 'static,
    ) {
        if in_flight == 1 {
            return acknowledgement.give(send());
        }
        if self.threads < in_flight {
            let (queue, progress) = (Arc::clone(&self.queue), Progress::of_thread());
            let spawned = std::thread::Builder::new().name("sender".into()).spawn(move || {
                progress.adopt_thread();
                for (acknowledgement, send) in std::iter::from_fn(|| queue.lock().recv().ok()) {
                    acknowledgement.give(catch_panic(send));
                }
            });
            if let Err(error) = spawned {
                return acknowledgement
                    .give(Err(ComponentError::outage(format!("cannot start a thread: {error}"))));
            }
            self.threads += 1;
        }
        self.jobs.send((acknowledgement, Box::new(send))).expect("this holds the queue's other end");
    }
}
