//! The limits on waiting for a sender.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::budget::Lease;
use super::socket::Socket;
use super::{CloseReason, ServerState};

/// How often a connection that holds something shared looks whether it should give it up. It is also how long
/// one that is closing waits for more bytes.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After so long, a connection that is closing takes only what has already arrived.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Timeouts {
    pub socket: Arc<Socket>,
    /// How long it has waited for the sender while holding shared bytes, since the last whole request.
    held_for: Duration,
    is_lingering: bool,
}

impl Timeouts {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket, held_for: Duration::ZERO, is_lingering: false }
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
        server: &ServerState,
        lease: &Lease,
        is_spilled: bool,
        began: Instant,
        sender: impl Future<Output = T>,
    ) -> Result<Option<T>, CloseReason> {
        let (holds, slow_limit) =
            (is_spilled || !lease.is_empty(), server.listen.limits.slow_sender_timeout.0);
        if !self.is_lingering {
            let is_in_the_way = holds && (server.budget.is_exhausted() || lease.is_loaded());
            if is_in_the_way && self.held_for > slow_limit.max(2 * POLL_INTERVAL) {
                return Err(CloseReason::Slow(slow_limit));
            }
            if server.status.is_past_deadline() {
                return Err(CloseReason::Closing);
            }
        }
        let idle = async {
            let Some(limit) = server.listen.idle_timeout else { return pending().await };
            sleep(limit.saturating_sub(began.elapsed())).await;
            limit
        };
        let now = Instant::now();
        let outcome = tokio::select! {
            biased;
            done = sender => Ok(Some(done)),
            limit = idle => Err(CloseReason::Idle(limit)),
            () = self.closing_and_quiet(server, began) => Err(CloseReason::Closing),
            () = sleep(POLL_INTERVAL), if holds => Ok(None),
        };
        if holds {
            self.held_for += now.elapsed();
        }
        outcome
    }

    async fn closing_and_quiet(&self, server: &ServerState, began: Instant) {
        loop {
            let since = self.socket.closing().await;
            // Past the deadline, what comes is only counted, and the count should hold what is on its way.
            let pause = if since.elapsed() < GRACE || server.status.is_past_deadline() {
                POLL_INTERVAL
            } else {
                Duration::ZERO
            };
            let left = pause.saturating_sub(since.max(began).elapsed());
            let gives_up = !self.is_lingering && server.status.is_past_deadline();
            // The runtime may not yet know of bytes that the kernel has.
            if left.is_zero() && (self.socket.unread_bytes() == 0 || gives_up) {
                return;
            }
            sleep(left.max(POLL_INTERVAL / 10)).await;
        }
    }
}
