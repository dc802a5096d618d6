//! One connection's received bytes, and the limits on waiting for more.

use std::future::{Future, pending};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::sleep;

use super::budget::Lease;
use super::{Edge, Hangup};

/// What each connection may hold without the budget, so that small requests never wait for large ones.
const OWN_BYTES: usize = 16 << 10;
/// A sender that fills its buffer gets a larger one, up to this, so that its commits are fewer.
const STREAMING_BYTES: usize = 1 << 20;
/// The most by which a buffer outgrows its bytes.
const MAX_STEP_BYTES: usize = 4 << 20;
/// How often a connection that holds shared bytes looks whether it should give them up.
const GLANCE: Duration = Duration::from_millis(100);

pub(crate) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
    lease: Lease,
    /// How long it has waited for the sender, holding shared bytes, since it last consumed any.
    held_for: Duration,
    edge: Arc<Edge>,
}

impl Buffer {
    pub fn new(edge: Arc<Edge>) -> Self {
        Self { bytes: Vec::new(), start: 0, lease: Lease::default(), held_for: Duration::ZERO, edge }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }

    /// Drops bytes from the front.
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if count > 0 {
            self.held_for = Duration::ZERO;
            if self.lease.is_overdrawn() || self.edge.budget.is_wanted() {
                self.give_back();
            }
        }
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), Hangup> {
        while self.bytes.capacity() - self.bytes.len() < bytes.len() {
            self.grow().await?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Reads more, and says whether there was any before the stream's end.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<bool, Hangup> {
        let (capacity, was_full) = (self.bytes.capacity(), self.bytes.len() == self.bytes.capacity());
        self.compact();
        if self.bytes.len() == capacity {
            self.grow().await?;
        } else if was_full
            && capacity < STREAMING_BYTES
            && self.edge.budget.try_extend(&mut self.lease, capacity)
        {
            self.bytes.reserve_exact(2 * capacity - self.bytes.len());
        }
        let began = Instant::now();
        loop {
            let (edge, holds) = (&self.edge, !self.lease.is_empty());
            let mut room = bytes::BufMut::limit(&mut self.bytes, STREAMING_BYTES);
            match glance(edge, holds, &mut self.held_for, began, stream.read_buf(&mut room)).await? {
                Some(Ok(count)) => return Ok(count > 0),
                // Many TLS clients close without saying so first.
                Some(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(false),
                Some(Err(error)) => return Err(error.into()),
                None => self.give_back(),
            }
        }
    }

    /// Waits for something that the sender must do, within the limits.
    pub async fn wait_for<T>(&mut self, sender: impl Future<Output = T>) -> Result<T, Hangup> {
        let (began, mut sender) = (Instant::now(), pin!(sender));
        loop {
            match glance(&self.edge, !self.lease.is_empty(), &mut self.held_for, began, &mut sender).await? {
                Some(done) => return Ok(done),
                None => self.give_back(),
            }
        }
    }

    async fn grow(&mut self) -> Result<(), Hangup> {
        let capacity = self.bytes.capacity();
        let step = capacity.clamp(OWN_BYTES, MAX_STEP_BYTES);
        if capacity > 0 {
            tokio::select! {
                biased;
                () = self.edge.budget.extend(&mut self.lease, step) => {}
                () = self.edge.stopped() => return Err(Hangup::Stopping),
            }
        }
        self.bytes.reserve_exact(capacity + step - self.bytes.len());
        Ok(())
    }

    fn compact(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.start));
    }

    fn give_back(&mut self) {
        if !self.lease.is_empty() && self.bytes().len() < OWN_BYTES {
            let mut own = Vec::with_capacity(OWN_BYTES);
            own.extend_from_slice(self.bytes());
            (self.bytes, self.start, self.lease, self.held_for) = (own, 0, Lease::default(), Duration::ZERO);
        }
    }
}

/// Waits for the sender, but only for a moment if the connection `holds` shared bytes.
async fn glance<T>(
    edge: &Edge,
    holds: bool,
    held_for: &mut Duration,
    began: Instant,
    sender: impl Future<Output = T>,
) -> Result<Option<T>, Hangup> {
    if *held_for > edge.listen.slow_sender_timeout.max(2 * GLANCE) && edge.budget.is_wanted() {
        return Err(Hangup::Slow(edge.listen.slow_sender_timeout));
    }
    if edge.is_past_grace() {
        return Err(Hangup::Stopping);
    }
    let idle = async {
        let Some(limit) = edge.listen.idle_timeout else { return pending().await };
        sleep(limit.saturating_sub(began.elapsed())).await;
        limit
    };
    let now = Instant::now();
    let outcome = tokio::select! {
        biased;
        done = sender => Ok(Some(done)),
        limit = idle => Err(Hangup::Idle(limit)),
        () = sleep(GLANCE), if holds => Ok(None),
        () = async { edge.stopped().await; sleep(GLANCE).await } => Err(Hangup::Stopping),
    };
    if holds {
        *held_for += now.elapsed();
    }
    outcome
}
