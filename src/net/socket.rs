//! An accepted socket, which the server can watch and close while the connection's task uses it.

use std::future::poll_fn;
use std::io;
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

use crate::api::{DescriptorPermit, Guarantee};

/// How senders learn what was stored, which decides how to close their connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckMode {
    /// They wait for an answer to each request, and send again without one.
    Requests,
    /// They write lines without waiting, and may read answers.
    AnsweredStream,
    /// They never learn it, as the text explains to the user.
    OneWayStream(&'static str),
}

impl AckMode {
    pub(super) fn guarantee(self) -> Guarantee {
        match self {
            Self::Requests => Guarantee::AtLeastOnce("a sender that misses the answer sends again"),
            Self::AnsweredStream => Guarantee::AtLeastOnce("for lines that were answered `OK`"),
            Self::OneWayStream(why) => Guarantee::CanLose(why),
        }
    }
}

pub(super) struct Socket {
    pub tcp: Mutex<TcpStream>,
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
    /// After how many more bytes its input ends, whatever the peer sends.
    input_left: Option<u64>,
}

impl Socket {
    pub fn new(tcp: TcpStream, ack_mode: AckMode, permit: DescriptorPermit) -> Self {
        let state = Mutex::new(State { silent_since: Some(Instant::now()), ..State::default() });
        Self { tcp: Mutex::new(tcp), ack_mode, state, closing: Notify::new(), _permit: permit }
    }

    pub fn set_options(&self) -> io::Result<()> {
        // After an orderly close, a sender's next write would succeed and its line be lost. After a reset it fails.
        self.set_resets(self.ack_mode != AckMode::Requests)?;
        let tcp = self.tcp.lock();
        let options = SockRef::from(&*tcp);
        // This finds peers that have vanished.
        options.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(300)))?;
        super::limit_unsent_bytes(&options)?;
        tcp.set_nodelay(true)
    }

    pub fn set_resets(&self, resets: bool) -> io::Result<()> {
        SockRef::from(&*self.tcp.lock()).set_linger(resets.then_some(Duration::ZERO))?;
        self.state.lock().resets = resets;
        Ok(())
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// The bytes that wait in the kernel.
    pub fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(&*self.tcp.lock()).unwrap_or_else(|error| {
            log::debug!("cannot ask a socket for its unread bytes: {error}");
            0
        })
    }

    /// Makes its input end behind the bytes that have arrived.
    pub fn end_input(&self) {
        let unread = self.unread_bytes();
        self.state.lock().input_left.get_or_insert(unread);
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
        if let AckMode::OneWayStream(_) = self.ack_mode
            && let Err(error) = SockRef::from(&*self.tcp.lock()).shutdown(Shutdown::Write)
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
        let count =
            poll_fn(|context| self.note(self.tcp.lock().poll_peek(context, &mut ReadBuf::new(&mut first))));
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

impl AsyncRead for SocketStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (socket, before) = (&self.0, out.filled().len());
        if socket.state().input_left != Some(0) {
            let read = Pin::new(&mut *socket.tcp.lock()).poll_read(context, out);
            let count = ready!(socket.note(read.map_ok(|()| out.filled().len() - before)))? as u64;
            socket.state.lock().input_left.iter_mut().for_each(|left| *left = left.saturating_sub(count));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SocketStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.note(Pin::new(&mut *self.0.tcp.lock()).poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.0.tcp.lock()).shutdown(Shutdown::Write))
    }
}
