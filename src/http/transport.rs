//! The HTTP client's connections. The library's own cannot take our TLS configuration, and give up at a failed write.
//!
//! A server may refuse a request without reading it to its end. The write then fails, but the answer is there
//! to be read, and only it can tell an event that is too large from an outage.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection};
use ureq::unversioned::transport::{self, Buffers, ConnectionDetails, LazyBuffers, NextTimeout, Transport};
use ureq::{Error, Timeout};

use super::proxy::Proxy;
use crate::api::progress::note_sent;
use crate::net::outgoing;

const MOMENT: Duration = Duration::from_millis(1);

thread_local! {
    /// Where a failed write is put aside, so that the client goes on to read. A request stays on one thread.
    static FAILED_WRITE: Cell<Option<Error>> = const { Cell::new(None) };
    /// Whether the next bytes to be sent begin a request.
    static IS_AT_START: Cell<bool> = const { Cell::new(false) };
}

/// Makes a request, and also returns the error of a write that failed on the way.
pub(super) fn noting_failed_write<T>(request: impl FnOnce() -> T) -> (T, Option<Error>) {
    IS_AT_START.set(true);
    (request(), FAILED_WRITE.take())
}

#[derive(Debug)]
pub(super) struct Connector {
    pub tls: Option<Arc<ClientConfig>>,
    pub write_timeout: Duration,
    pub proxy: Option<Proxy>,
}

#[derive(Debug)]
pub(super) struct Connection {
    socket: Socket,
    tls: Option<ClientConnection>,
    buffers: LazyBuffers,
    /// A proxy that reads the requests, and the server that they are for.
    relay: Option<(Proxy, String)>,
}

#[derive(Debug)]
struct Socket {
    stream: TcpStream,
    /// TLS makes many reads for one of the client's, and they share its time.
    read_deadline: Option<Instant>,
    has_failed_write: bool,
}

impl transport::Connector for Connector {
    type Out = Connection;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Connection>, Error> {
        let ConnectionDetails { uri, addrs, config, timeout, .. } = details;
        let (read_deadline, failed) = (deadline(*timeout), |error| explain(error, timeout.reason));
        let share = *timeout.after / addrs.len().max(1) as u32;
        let stream = outgoing::connect(addrs.iter().copied(), share.max(MOMENT)).map_err(failed)?;
        stream.set_write_timeout(Some(self.write_timeout))?;
        let mut socket = Socket { stream, read_deadline, has_failed_write: false };
        let (mut tls, server) = (None, uri.authority().map_or("", |it| it.as_str()));
        if let Some(config) = &self.tls {
            if let Some(proxy) = &self.proxy {
                let server = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(443));
                proxy.open_tunnel(&mut socket, &server).map_err(failed)?;
            }
            let name = crate::tls::server_name(uri.host().unwrap_or_default()).map_err(io::Error::other)?;
            let session =
                tls.insert(ClientConnection::new(Arc::clone(config), name).map_err(io::Error::other)?);
            while session.is_handshaking() {
                session.complete_io(&mut socket).map_err(failed)?;
            }
        }
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        let relay = self.proxy.clone().filter(|_| tls.is_none()).map(|proxy| (proxy, server.to_owned()));
        Ok(Some(Connection { tls, socket, buffers, relay }))
    }
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        let bytes = &self.buffers.output()[..amount];
        if let Some((proxy, server)) = self.relay.as_ref().filter(|_| IS_AT_START.take()) {
            return Ok(self.socket.write_all(&proxy.address(bytes, server))?);
        }
        let Some(tls) = &mut self.tls else { return Ok(self.socket.write_all(bytes)?) };
        let mut stream = rustls::Stream::new(tls, &mut self.socket);
        stream.write_all(bytes)?;
        Ok(stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.socket.read_deadline = deadline(timeout);
        let room = self.buffers.input_append_buf();
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(room),
            None => self.socket.read(room),
        };
        let count = read.map_err(|error| explain(error, timeout.reason))?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        !self.socket.has_failed_write && outgoing::has_input(&self.socket.stream) == Some(false)
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}

impl Read for Socket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let left = match self.read_deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                _ if self.has_failed_write => Some(MOMENT),
                Some(Duration::ZERO) => return Err(ErrorKind::TimedOut.into()),
                left => left,
            };
            self.stream.set_read_timeout(left)?;
            match self.stream.read(out) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return read,
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.has_failed_write {
            match self.stream.write_all(bytes) {
                Ok(()) => note_sent(),
                Err(error) => {
                    FAILED_WRITE.set(Some(explain(error, Timeout::PerWrite)));
                    self.has_failed_write = true;
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn deadline(timeout: NextTimeout) -> Option<Instant> {
    Instant::now().checked_add(*timeout.after)
}

fn explain(error: io::Error, phase: Timeout) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Timeout(phase),
        _ => error.into(),
    }
}
