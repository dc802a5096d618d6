//! An accepted socket, which the server can watch and close while the connection's task uses it.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::api::DescriptorPermit;

/// How senders learn what was stored, which decides how to close their connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckMode {
    /// They wait for an answer to each request, and send again without one.
    Requests,
    /// They write lines without waiting, and may read answers.
    AnsweredStream,
    /// They never learn it.
    OneWayStream,
}

pub(super) struct Socket {
    pub tcp: TcpStream,
    ack_mode: AckMode,
    state: Mutex<State>,
    closing: Notify,
    _permit: DescriptorPermit,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub has_sent: bool,
    /// Since when the connection has had nothing to do but wait for the peer.
    pub silent_since: Option<Instant>,
    pub closing_since: Option<Instant>,
    /// It is closing only to make room, and stays if the peer sends again.
    is_evicted: bool,
    /// Dropping it resets the connection.
    pub resets: bool,
}

impl Socket {
    pub fn new(tcp: TcpStream, ack_mode: AckMode, permit: DescriptorPermit) -> Self {
        let state = Mutex::new(State { silent_since: Some(Instant::now()), ..State::default() });
        Self { tcp, ack_mode, state, closing: Notify::new(), _permit: permit }
    }

    pub fn set_options(&self) -> io::Result<()> {
        let options = SockRef::from(&self.tcp);
        // This finds peers that have vanished.
        options.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(300)))?;
        super::limit_unsent_bytes(&options)?;
        // After an orderly close, a sender's next write would succeed and its line be lost. After a reset it fails.
        self.set_resets(self.ack_mode != AckMode::Requests)?;
        self.tcp.set_nodelay(true)
    }

    pub fn set_resets(&self, resets: bool) -> io::Result<()> {
        SockRef::from(&self.tcp).set_linger(resets.then_some(Duration::ZERO))?;
        self.state.lock().resets = resets;
        Ok(())
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// The bytes that wait in the kernel.
    pub fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.tcp).unwrap_or_else(|error| {
            log::debug!("cannot ask a socket for its unread bytes: {error}");
            0
        })
    }

    /// Asks the connection's task to take in what has arrived, and end.
    pub fn begin_to_close(&self) {
        self.close(false);
    }

    /// The same, unless the peer turns out not to be idle.
    pub fn evict(&self) {
        self.close(true);
    }

    fn close(&self, is_evicted: bool) {
        let mut state = self.state.lock();
        state.is_evicted = is_evicted && (state.is_evicted || state.closing_since.is_none());
        state.closing_since.get_or_insert_with(Instant::now);
        drop(state);
        // A sender that watches for this, as rsyslog does, connects anew while we still read its last lines.
        if self.ack_mode == AckMode::OneWayStream
            && let Err(error) = SockRef::from(&self.tcp).shutdown(Shutdown::Write)
        {
            log::debug!("cannot tell a sender that its connection is closing: {error}");
        }
        self.closing.notify_waiters();
    }

    /// Waits until it is closing, and says since when.
    pub async fn closing(&self) -> Instant {
        loop {
            let told = self.closing.notified();
            if let Some(since) = self.state().closing_since {
                return since;
            }
            told.await;
        }
    }

    /// Waits for the first byte, and leaves it unread. `None` if the peer closes first.
    pub async fn first_byte(&self) -> io::Result<Option<u8>> {
        let mut first = [0];
        let count = poll_fn(|context| self.note(self.tcp.poll_peek(context, &mut ReadBuf::new(&mut first))));
        Ok((count.await? > 0).then_some(first[0]))
    }

    /// Records whether the peer kept a read or write waiting.
    fn note(&self, moved: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock();
        match moved {
            Poll::Pending => drop(state.silent_since.get_or_insert_with(Instant::now)),
            Poll::Ready(Ok(1..)) => {
                (state.has_sent, state.silent_since) = (true, None);
                if std::mem::take(&mut state.is_evicted) {
                    state.closing_since = None;
                }
            }
            Poll::Ready(_) => {}
        }
        moved
    }
}

/// A socket as a stream of bytes.
pub(super) struct SocketStream(pub Arc<Socket>);

/// Repeats an operation until it needs no wait, or the socket is not ready.
fn when_ready(
    mut poll_ready: impl FnMut() -> Poll<io::Result<()>>,
    mut operation: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(poll_ready())?;
        match operation() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

impl AsyncRead for SocketStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let tcp = &self.0.tcp;
        self.0.note(when_ready(|| tcp.poll_read_ready(context), || tcp.try_read_buf(out))).map_ok(drop)
    }
}

impl AsyncWrite for SocketStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let tcp = &self.0.tcp;
        self.0.note(when_ready(|| tcp.poll_write_ready(context), || tcp.try_write(bytes)))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.0.tcp).shutdown(Shutdown::Write))
    }
}
