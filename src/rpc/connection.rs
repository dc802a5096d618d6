//! A client's connection to one source.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::avro::{self, ProtocolMatch};
use super::thrift::{self, Encoding};
use super::wire::{Reply, WireError};
use super::{Address, Options, Protocol};
use crate::api::EventId;
use crate::api::progress::note_sent;
use crate::event::Batch;
use crate::net::{Deflating, Stream, outgoing};
use crate::runtime::Runtime;
use crate::tls::server_name;

const MAX_REPLY_BYTES: usize = 1 << 20;
const KEPT_REQUEST_BYTES: usize = 8 << 20;

pub(super) struct PeerConnection {
    socket: std::net::TcpStream,
    stream: BufReader<Box<dyn Stream>>,
    runtime: Runtime,
    protocol: Protocol,
    serial: u32,
    request: Vec<u8>,
    /// How many events the source commits atomically, if it said.
    pub batch_limit: Option<usize>,
}

impl PeerConnection {
    /// Connects and does the handshakes. With both TLS and compression, `deflate_outside` says which
    /// wraps the other.
    pub fn open(
        address: &Address,
        options: &Options,
        tls: Option<&Arc<ClientConfig>>,
        deflate_outside: bool,
    ) -> io::Result<Self> {
        let (runtime, limit) = (Runtime::without_threads()?, options.connect_timeout);
        let addresses = runtime.wait(limit, lookup_host((address.host.as_str(), address.port)))??;
        let socket = outgoing::connect(addresses, limit)?;
        socket.set_nonblocking(true)?;
        let deflate = |stream, here: bool| -> Box<dyn Stream> {
            match options.deflate.filter(|_| here && options.protocol == Protocol::Avro) {
                Some(level) => Box::new(Deflating::new(stream, Some(level.min(9)))),
                None => stream,
            }
        };
        let stream = runtime.wait(limit, async {
            let mut stream = deflate(Box::new(TcpStream::from_std(socket.try_clone()?)?), deflate_outside);
            if let Some(config) = tls {
                let name = server_name(&address.host).map_err(io::Error::other)?;
                stream = Box::new(TlsConnector::from(Arc::clone(config)).connect(name, stream).await?);
            }
            io::Result::Ok(BufReader::new(deflate(stream, !deflate_outside)))
        })??;
        let mut connection = Self {
            socket,
            stream,
            runtime,
            protocol: options.protocol,
            serial: 0,
            request: Vec::new(),
            batch_limit: None,
        };
        if options.protocol == Protocol::Avro
            && !connection.shake_hands(false, limit)?
            && !connection.shake_hands(true, limit)?
        {
            return Err(malformed("it does not accept Flume's Avro protocol"));
        }
        Ok(connection)
    }

    /// Whether the source has closed it, or begun to, since the last call.
    pub fn is_stale(&self) -> bool {
        // Before the first call, what waits may be TLS session tickets.
        outgoing::has_input(&self.socket).is_none_or(|has_input| has_input && self.serial > 0)
    }

    /// Sends some of a batch's events in one request. `ids` is empty, or has those of the whole batch.
    /// Returns the ids that the source says it knew, or why the request is too large.
    pub fn append(
        &mut self,
        batch: &Batch,
        events: Range<usize>,
        ids: &[Option<EventId>],
        options: &Options,
    ) -> io::Result<Result<Vec<EventId>, String>> {
        // Only logchute states a limit, and Flume has no use for ids.
        let ids = ids.get(events.clone()).filter(|_| self.batch_limit.is_some()).unwrap_or_default();
        // Skipping to the start would take longer with every request.
        let events = events.map(|index| batch.get(index).expect("the range is within the batch"));
        self.begin_request();
        let (request, serial, count) = (&mut self.request, self.serial, events.len());
        match self.protocol {
            Protocol::Avro => avro::write_call(request, serial, events, ids),
            Protocol::ThriftCompact => thrift::write_call(request, Encoding::Compact, serial, events),
            Protocol::ThriftBinary => thrift::write_call(request, Encoding::Binary, serial, events),
        }
        let (size, limit) = (self.request.len(), options.max_request_bytes);
        if size > limit {
            return Ok(Err(format!("it takes {size} bytes, and `max-request-bytes` is {limit}")));
        }
        let message = self.call(options.request_timeout)?;
        let (answered, reply) = match self.protocol {
            Protocol::Avro => (serial, avro::read_reply(&message)?),
            _ => thrift::read_reply(&message)?,
        };
        check_serial(answered, serial)?;
        match reply {
            Reply::Committed(known) => Ok(Ok(known)),
            Reply::TooLarge(reason) => Ok(Err(reason)),
            Reply::Failed => Err(io::Error::other(format!(
                "it refused {count} events; its channel is full, or has a lower transactionCapacity"
            ))),
            Reply::Error(text) => Err(io::Error::other(format!("it answered: {text}"))),
        }
    }

    fn shake_hands(&mut self, with_protocol: bool, limit: Duration) -> io::Result<bool> {
        self.begin_request();
        avro::write_handshake(&mut self.request, self.serial, with_protocol);
        let handshake = avro::read_handshake_reply(&self.call(limit)?)?;
        self.batch_limit = handshake.batch_limit;
        Ok(handshake.matched != ProtocolMatch::None)
    }

    fn begin_request(&mut self) {
        self.serial = self.serial % i32::MAX as u32 + 1;
        self.request.clear();
        self.request.shrink_to(KEPT_REQUEST_BYTES);
    }

    /// Sends the request and returns the answer's message, unless the source neither reads nor answers for `limit`.
    fn call(&mut self, limit: Duration) -> io::Result<Vec<u8>> {
        let (stream, mut rest) = (&mut self.stream, &self.request[..]);
        let avro_serial = (self.protocol == Protocol::Avro).then_some(self.serial);
        self.runtime.wait(Duration::MAX, async {
            while !rest.is_empty() {
                match timeout(limit, stream.write_buf(&mut rest)).await?? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    _ => note_sent(),
                }
            }
            timeout(limit, stream.flush()).await??;
            timeout(limit, read_frame(stream, avro_serial)).await?
        })?
    }
}

/// Avro's frame has a serial number and a count of buffers. Thrift's is one buffer.
async fn read_frame(stream: &mut impl Stream, avro_serial: Option<u32>) -> io::Result<Vec<u8>> {
    let (mut buffers, mut message) = (1, Vec::new());
    if let Some(serial) = avro_serial {
        check_serial(stream.read_u32().await?, serial)?;
        buffers = stream.read_u32().await?;
    }
    if buffers > avro::MAX_BUFFERS {
        return Err(malformed("its answer has too many parts"));
    }
    for _ in 0..buffers {
        let (start, len) = (message.len(), stream.read_u32().await? as usize);
        if len > MAX_REPLY_BYTES - start {
            return Err(malformed("its answer is not one of this protocol"));
        }
        message.resize(start + len, 0);
        stream.read_exact(&mut message[start..]).await?;
    }
    Ok(message)
}

fn check_serial(answered: u32, asked: u32) -> io::Result<()> {
    if answered == asked { Ok(()) } else { Err(malformed("its answer is not one to this request")) }
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("{what}; both ends need the same type, `ssl` and `compression-type`"),
    )
}

impl From<WireError> for io::Error {
    fn from(error: WireError) -> Self {
        malformed(&error.to_string())
    }
}
