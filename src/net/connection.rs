//! An accepted connection, with TLS and compression taken off.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::deflate::Deflating;
use super::socket::{Socket, SocketStream};
use super::timeouts::POLL_INTERVAL;
use super::{Buffer, ServerState};

const TLS_RECORD: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a connection is still read after its last answer.
pub(super) const LINGER: Duration = Duration::from_secs(1);

/// Why a server ended a connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CloseReason {
    #[error("the source is stopping, or needs the connection's place")]
    Closing,
    #[error("it was silent for {} s (`idle-timeout`)", .0.as_secs())]
    Idle(Duration),
    #[error("its request held memory that others needed for over {} s (`slow-sender-timeout`)", .0.as_secs())]
    Slow(Duration),
    #[error("it ended in the middle of a request")]
    Cut,
    #[error("its request cannot be read back from the overflow file: {0}")]
    Overflow(io::Error),
    #[error("{0}")]
    Unacceptable(String),
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(crate) struct Connection {
    pub(super) stream: Box<dyn Stream>,
    pub(super) socket: Arc<Socket>,
    pub input: Buffer,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub server: Arc<ServerState>,
}

impl Connection {
    /// Does the handshake, if there is one. `None` if the peer is denied, or only looked whether the port is open.
    pub(super) async fn open(
        socket: Arc<Socket>,
        peer: SocketAddr,
        server: Arc<ServerState>,
    ) -> Result<Option<Self>, CloseReason> {
        let local = socket.tcp.lock().local_addr()?;
        let filter = &server.listen.filter;
        let allows = || filter.allows(peer.ip(), local.ip().to_canonical());
        if !(if filter.looks_up_names() { server.look_up(allows).await } else { allows() }) {
            server.count("ConnectionRefusedCount");
            server.warn(peer, "refused, since `ipFilterRules` deny it");
            return Ok(None);
        }
        socket.set_options()?;
        let mut input = Buffer::new(Arc::clone(&server), Arc::clone(&socket));
        let Some(first) = input.wait_for(socket.first_byte()).await?? else {
            return Ok(socket.set_resets(false).map(|()| None)?);
        };
        // Flume 1.10 and 1.11 compress the TLS records; earlier releases compress inside TLS.
        let tls = server.tls.lock().clone();
        let deflate_outside = server.listen.deflate && (tls.is_none() || first != TLS_RECORD);
        let mut stream: Box<dyn Stream> = Box::new(SocketStream(Arc::clone(&socket)));
        if deflate_outside {
            stream = Box::new(Deflating::new(stream, None));
        }
        if let Some(acceptor) = tls {
            let accepted = input.wait_for(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))).await?;
            stream =
                Box::new(accepted.map_err(|late| CloseReason::Tls(late.into()))?.map_err(CloseReason::Tls)?);
        }
        if server.listen.deflate && !deflate_outside {
            stream = Box::new(Deflating::new(stream, None));
        }
        Ok(Some(Self { stream, socket, input, peer, local, server }))
    }

    /// Reads more into `input`, and says whether there was any before the stream's end.
    pub async fn fill(&mut self) -> Result<bool, CloseReason> {
        self.input.fill(&mut self.stream).await
    }

    /// Reads until `input` has `len` fresh bytes, which must be few.
    pub async fn need(&mut self, len: usize) -> Result<&[u8], CloseReason> {
        while self.input.bytes().len() < len {
            if !self.fill().await? {
                return Err(CloseReason::Cut);
            }
        }
        Ok(&self.input.bytes()[..len])
    }

    /// Reads `len` bytes, and holds them in `input`.
    pub async fn gather(&mut self, len: usize) -> Result<(), CloseReason> {
        self.pass(len, Buffer::hold).await
    }

    /// Reads and drops `len` bytes.
    pub async fn skip(&mut self, len: usize) -> Result<(), CloseReason> {
        self.pass(len, Buffer::consume).await
    }

    async fn pass(&mut self, mut len: usize, take: fn(&mut Buffer, usize)) -> Result<(), CloseReason> {
        while len > 0 {
            self.need(1).await?;
            let here = len.min(self.input.bytes().len());
            take(&mut self.input, here);
            len -= here;
        }
        Ok(())
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), CloseReason> {
        let stream = &mut self.stream;
        let mut sending = std::pin::pin!(async {
            stream.write_all(bytes).await?;
            stream.flush().await
        });
        // An answer that needs no wait goes out even when the limits have run out.
        if let Some(sent) = without_waiting(&mut sending).await {
            return Ok(sent?);
        }
        Ok(self.input.wait_for(sending).await??)
    }

    /// Closing with bytes unread would reset the connection, and the peer might never see the last answer.
    /// `held` is dropped as soon as the peer has been told.
    pub(super) async fn close(self, held: impl Send) {
        let Self { mut stream, socket, input, .. } = self;
        drop(input);
        let linger = if socket.state().closing_since.is_some() { POLL_INTERVAL } else { LINGER };
        let closing = async {
            stream.shutdown().await?;
            drop(held);
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        if let Ok(Err(error)) = timeout(linger, closing).await {
            log::debug!("a connection did not close in good order: {error}");
        }
    }
}

/// What `work` gives, if it need not wait.
pub(super) async fn without_waiting<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = std::future::ready(()) => None,
    }
}
