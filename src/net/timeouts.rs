//! The limits on waiting for a sender.

use std::future::{Future, pending};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::budget::Lease;
use super::socket::Socket;
use super::{Edge, Hangup};

/// How often a connection that holds something shared looks whether it should give it up. It is also how long
/// one that is closing waits for more bytes.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// After so long, a connection that is closing takes only what has already arrived.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Timeouts {
    socket: Arc<Socket>,
    /// How long it has waited for the sender while holding shared bytes, since the last whole request.
    held_for: Duration,
    is_lingering: bool,
}

impl Timeouts {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket, held_for: Duration::ZERO, is_lingering: false }
    }

    pub fn anew(&self) -> Self {
        Self::new(Arc::clone(&self.socket))
    }

    pub fn note_progress(&mut self) {
        self.held_for = Duration::ZERO;
    }

    /// Begins to close the connection. From now on only a pause of the sender ends a wait.
    pub fn linger(&mut self) {
        self.is_lingering = true;
        self.socket.begin_to_close();
    }

    /// Waits for the sender, but only for a moment if the connection holds shared bytes.
    pub async fn wait<T>(
        &mut self,
        edge: &Edge,
        lease: &Lease,
        is_spilled: bool,
        began: Instant,
        sender: impl Future<Output = T>,
    ) -> Result<Option<T>, Hangup> {
        let (holds, slow_limit) = (is_spilled || !lease.is_empty(), edge.listen.slow_sender_timeout);
        if !self.is_lingering {
            let is_in_the_way = holds && (edge.budget.is_exhausted() || lease.is_loaded());
            if is_in_the_way && self.held_for > slow_limit.max(2 * GLANCE) {
                return Err(Hangup::Slow(slow_limit));
            }
            if edge.is_past_deadline() {
                return Err(Hangup::Closing);
            }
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
            () = self.closing_and_quiet(edge, began) => Err(Hangup::Closing),
            () = sleep(GLANCE), if holds => Ok(None),
        };
        if holds {
            self.held_for += now.elapsed();
        }
        outcome
    }

    async fn closing_and_quiet(&self, edge: &Edge, began: Instant) {
        loop {
            let since = self.socket.closing().await;
            // Past the deadline, what comes is only counted, and the count should hold what is on its way.
            let pause =
                if since.elapsed() < GRACE || edge.is_past_deadline() { GLANCE } else { Duration::ZERO };
            let left = pause.saturating_sub(since.max(began).elapsed());
            // The runtime may not yet know of bytes that the kernel has.
            if left.is_zero() && (self.socket.unread_bytes() == 0 || edge.is_past_deadline()) {
                return;
            }
            sleep(left.max(GLANCE / 10)).await;
        }
    }
}
