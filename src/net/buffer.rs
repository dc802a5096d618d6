//! One connection's received bytes.
//!
//! The reader looks at the *fresh* bytes, and either consumes them or *holds* them, as the beginning of a
//! request that is not yet whole. Held bytes may move to the overflow file. Loading makes them fresh again.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::budget::Lease;
use super::overflow::Spilled;
use super::socket::Socket;
use super::timeouts::{POLL_INTERVAL, Timeouts};
use super::{CloseReason, ServerState};

/// What each connection may hold without the budget, so that small requests never wait for large ones.
const OWN_BYTES: usize = 16 << 10;
/// A sender that fills its buffer gets a larger one, up to this, so that its commits are fewer. It is also
/// the most by which a buffer grows at once.
const STREAMING_BYTES: usize = 1 << 20;

pub(crate) struct Buffer {
    /// The first of the held bytes.
    spilled: Spilled,
    bytes: Vec<u8>,
    /// The rest of the held bytes. It ends at or before `fresh_at`.
    held: Range<usize>,
    fresh_at: usize,
    lease: Lease,
    pub(super) timeouts: Timeouts,
    server: Arc<ServerState>,
}

impl Buffer {
    pub(super) fn new(server: Arc<ServerState>, socket: Arc<Socket>) -> Self {
        let (spilled, bytes, lease) = Default::default();
        Self { spilled, bytes, held: 0..0, fresh_at: 0, lease, timeouts: Timeouts::new(socket), server }
    }

    /// An empty buffer for the same connection.
    pub fn another(&self) -> Self {
        Self::new(Arc::clone(&self.server), Arc::clone(&self.timeouts.socket))
    }

    /// The fresh bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.fresh_at..]
    }

    pub fn held_len(&self) -> usize {
        self.spilled.len() + self.held.len()
    }

    pub(super) fn is_spilled(&self) -> bool {
        self.spilled.len() > 0
    }

    /// Drops the first of the fresh bytes.
    pub fn consume(&mut self, count: usize) {
        self.fresh_at += count;
        if count > 0 && self.held_len() == 0 {
            self.timeouts.note_progress();
            if self.lease.is_loaded() || self.lease.is_overdrawn() {
                self.give_back();
            }
        }
    }

    /// Adds the first of the fresh bytes to the held ones.
    pub fn hold(&mut self, count: usize) {
        if self.held.is_empty() {
            self.held = self.fresh_at..self.fresh_at;
        } else if self.held.end < self.fresh_at {
            self.bytes.copy_within(self.fresh_at..self.fresh_at + count, self.held.end);
        }
        self.held.end += count;
        self.fresh_at += count;
    }

    /// Holds bytes that came some other way. There must be no fresh ones.
    pub async fn append(&mut self, mut bytes: &[u8]) -> Result<(), CloseReason> {
        while !bytes.is_empty() {
            self.make_room().await?;
            let (now, later) = bytes.split_at(bytes.len().min(self.bytes.capacity() - self.bytes.len()));
            self.bytes.extend_from_slice(now);
            self.hold(now.len());
            bytes = later;
        }
        Ok(())
    }

    /// Puts the held bytes back in front of the fresh ones. Consume them before waiting for the sender.
    pub async fn load(&mut self) -> Result<(), CloseReason> {
        if self.is_spilled() {
            self.compact();
            self.server.budget.load(&mut self.lease, self.spilled.len() + self.bytes.len()).await;
            self.bytes =
                block_in_place(|| self.spilled.read_with(&self.bytes)).map_err(CloseReason::Overflow)?;
            self.fresh_at = 0;
        } else if !self.held.is_empty() {
            self.bytes.drain(self.held.end..self.fresh_at);
            self.fresh_at = self.held.start;
        }
        (self.spilled, self.held) = Default::default();
        Ok(())
    }

    /// Forgets the held bytes.
    pub fn drop_held(&mut self) {
        (self.spilled, self.held) = Default::default();
        self.give_back();
    }

    /// Reads more, and says whether there was any before the stream's end.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<bool, CloseReason> {
        if self.lease.is_loaded() {
            self.spill();
        }
        let capacity = self.bytes.capacity();
        if self.bytes.len() == capacity
            && (OWN_BYTES..STREAMING_BYTES).contains(&capacity)
            && !self.is_spilled()
            && self.server.budget.try_extend(&mut self.lease, capacity)
        {
            self.bytes.reserve_exact(capacity);
        }
        let began = Instant::now();
        loop {
            self.make_room().await?;
            let (lease, is_spilled) = (&self.lease, self.is_spilled());
            let mut room = bytes::BufMut::limit(&mut self.bytes, STREAMING_BYTES);
            let reading = stream.read_buf(&mut room);
            match self.timeouts.wait(&self.server, lease, is_spilled, began, reading).await? {
                Some(Ok(count)) => return Ok(count > 0),
                // Many TLS clients close without saying so first.
                Some(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(false),
                Some(Err(error)) => return Err(error.into()),
                None => self.shrink(),
            }
        }
    }

    /// Waits for something that the sender must do, within the limits.
    pub async fn wait_for<T>(&mut self, sender: impl Future<Output = T>) -> Result<T, CloseReason> {
        let (began, mut sender) = (Instant::now(), pin!(sender));
        loop {
            let is_spilled = self.is_spilled();
            match self.timeouts.wait(&self.server, &self.lease, is_spilled, began, &mut sender).await? {
                Some(done) => return Ok(done),
                None => self.shrink(),
            }
        }
    }

    /// Makes room for at least one more byte.
    async fn make_room(&mut self) -> Result<(), CloseReason> {
        self.compact();
        if self.bytes.len() < self.bytes.capacity() {
            return Ok(());
        }
        let (server, step) = (Arc::clone(&self.server), self.bytes.len().clamp(OWN_BYTES, STREAMING_BYTES));
        let mut overdraft = pin!(server.budget.overdraft());
        while !self.bytes.is_empty() && !self.lease.is_overdrawn() {
            if !self.is_spilled() && server.budget.try_extend(&mut self.lease, step) {
                break;
            }
            if self.spill() {
                return Ok(());
            }
            match timeout(POLL_INTERVAL, &mut overdraft).await {
                Ok(overdraft) => self.lease.overdraft = overdraft,
                Err(_) if server.status.is_past_deadline() => return Err(CloseReason::Closing),
                Err(_) => {}
            }
        }
        self.bytes.reserve_exact(step);
        Ok(())
    }

    fn compact(&mut self) {
        self.bytes.drain(self.held.end..self.fresh_at);
        self.bytes.drain(..self.held.start);
        (self.held, self.fresh_at) = (0..self.held.len(), self.held.len());
    }

    /// Gives back what it can do without while the sender pauses.
    fn shrink(&mut self) {
        self.give_back();
        if !self.lease.is_empty() && !self.lease.is_overdrawn() && self.server.budget.is_tight() {
            self.spill();
        }
    }

    /// Moves the held bytes to the overflow file, and says whether that has made room.
    fn spill(&mut self) -> bool {
        if self.held.is_empty() {
            return false;
        }
        let ServerState { overflow, listen, status, .. } = &*self.server;
        if let Err(error) = overflow.append(&listen.limits, &mut self.spilled, &self.bytes[self.held.clone()])
        {
            status.warn(format_args!("large requests must wait for the overflow file: {error}"));
            return false;
        }
        self.held = 0..0;
        self.compact();
        self.give_back();
        true
    }

    fn give_back(&mut self) {
        if !self.lease.is_empty() && self.held.len() + self.bytes().len() < OWN_BYTES {
            let mut own = Vec::with_capacity(OWN_BYTES);
            own.extend_from_slice(&self.bytes[self.held.clone()]);
            own.extend_from_slice(self.bytes());
            (self.held, self.fresh_at) = (0..self.held.len(), self.held.len());
            (self.bytes, self.lease) = (own, Lease::default());
        }
    }
}
