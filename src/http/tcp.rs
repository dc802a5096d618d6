//! The HTTP client's TCP connections.
//!
//! A server may refuse a request without reading it to its end. The write then fails, but the answer is there
//! to be read, and only it can tell an event that is too large from an outage.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::api::progress::note_sent;

const MOMENT: Duration = Duration::from_millis(1);

thread_local! {
    /// Where a failed write is put aside, so that the client goes on to read. A request stays on one thread.
    static FAILED_WRITE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Makes a request, and also returns the error of a write that failed on the way.
pub(super) fn noting_failed_write<T>(request: impl FnOnce() -> T) -> (T, Option<Error>) {
    (request(), FAILED_WRITE.take())
}

#[derive(Debug)]
pub(super) struct TcpConnector;

#[derive(Debug)]
pub(super) struct TcpTransport {
    stream: TcpStream,
    buffers: LazyBuffers,
    is_broken: bool,
}

impl Connector for TcpConnector {
    type Out = TcpTransport;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, Error> {
        let share = limit(details.timeout).unwrap_or(Duration::MAX) / details.addrs.len().max(1) as u32;
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in &details.addrs {
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, share.max(MOMENT)));
        }
        let stream = stream.map_err(|error| explain(error, details.timeout))?;
        stream.set_nodelay(true)?;
        crate::net::limit_unsent_bytes(&socket2::SockRef::from(&stream))?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(TcpTransport { stream, buffers, is_broken: false }))
    }
}

impl Transport for TcpTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if self.is_broken {
            return Ok(());
        }
        let timeout = timeout.for_write();
        self.stream.set_write_timeout(limit(timeout))?;
        match self.stream.write_all(&self.buffers.output()[..amount]) {
            Ok(()) => note_sent(),
            Err(error) => {
                FAILED_WRITE.set(Some(explain(error, timeout)));
                self.is_broken = true;
            }
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let timeout = timeout.for_read();
        if !self.is_broken && timeout.after.is_zero() {
            return Err(Error::Timeout(timeout.reason));
        }
        self.stream.set_read_timeout(if self.is_broken { Some(MOMENT) } else { limit(timeout) })?;
        let count = loop {
            match self.stream.read(self.buffers.input_append_buf()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read.map_err(|error| explain(error, timeout))?,
            }
        };
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        let unread = recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT).map(drop);
        !self.is_broken && unread == Err(rustix::io::Errno::AGAIN)
    }
}

fn limit(timeout: NextTimeout) -> Option<Duration> {
    timeout.not_zero().map(|after| *after)
}

fn explain(error: io::Error, timeout: NextTimeout) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Timeout(timeout.reason),
        _ => error.into(),
    }
}
