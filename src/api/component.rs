//! What components of every role share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Counters, Stalls};
use crate::fs::{FileSystem, RealFs};
use crate::keys::Keys;

/// Where a component is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LifecycleState {
    /// Configured, and not yet started.
    #[default]
    Idle,
    /// Running.
    Started,
    /// Stopped in good order.
    Stopped,
    /// Failed, and waiting to be started again.
    Error,
}

/// What a component promises across crashes, with the reason where it falls short. Strongest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Guarantee {
    /// Nothing is lost or repeated.
    ExactlyOnce,
    /// Nothing is lost, and nothing is repeated if the peer is logchute, which tells a repeat by the events' ids.
    ExactlyOnceWithLogchute(&'static str),
    /// Nothing is lost.
    AtLeastOnce(&'static str),
    /// Events can be lost.
    CanLose(&'static str),
}

/// What the agent gives a component when it builds it.
#[derive(Clone, Debug)]
pub struct Environment {
    /// The component's name in the configuration.
    pub name: String,
    /// The files to use.
    pub fs: Arc<dyn FileSystem>,
    /// The component's counters.
    pub counters: Counters,
    /// Where the component says what it cannot move just now.
    pub stalls: Stalls,
    /// Ends the wait of the component's runner.
    pub waker: Waker,
    /// For a sink, the keys of its channel, with which it encrypts any copy of its cursors.
    pub keys: Keys,
}

impl Environment {
    /// An environment on the real file system.
    pub fn new(name: impl Into<String>) -> Self {
        Self::on(name, Arc::new(RealFs))
    }

    /// An environment on the given file system.
    pub fn on(name: impl Into<String>, fs: Arc<dyn FileSystem>) -> Self {
        let (counters, stalls, waker, keys) = Default::default();
        Self { name: name.into(), fs, counters, stalls, waker, keys }
    }
}

/// Wakes a waiting thread. A wake that comes before the wait is kept.
#[derive(Clone, Debug, Default)]
pub struct Waker(Arc<(Mutex<bool>, Condvar)>);

impl Waker {
    /// Ends the current or next wait.
    pub fn wake(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    /// Waits up to `timeout`, and says whether it was woken.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut woken = self.0.0.lock();
        self.0.1.wait_while_for(&mut woken, |woken| !*woken, timeout);
        std::mem::take(&mut *woken)
    }
}
