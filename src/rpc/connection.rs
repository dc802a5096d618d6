//! A client's connection to one source.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use byteorder::{BigEndian, ReadBytesExt};
use rustls::{ClientConfig, StreamOwned};

use super::avro::{self, ProtocolMatch};
use super::thrift::{self, Encoding};
use super::wire::{Reply, WireError};
use super::{Address, Options, Protocol};
use crate::api::progress::note_sent;
use crate::event::EventRef;
use crate::net::{Deflating, outgoing};

const MAX_REPLY_BYTES: usize = 1 << 20;
const KEPT_REQUEST_BYTES: usize = 8 << 20;
/// Progress is noted after so much of a request.
const PART_BYTES: usize = 128 << 10;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(super) struct PeerConnection {
    socket: TcpStream,
    stream: BufReader<Box<dyn Stream>>,
    protocol: Protocol,
    max_request_bytes: usize,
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
        let addresses = (address.host.as_str(), address.port).to_socket_addrs()?;
        let socket = outgoing::connect(addresses, options.connect_timeout)?;
        set_timeouts(&socket, options.connect_timeout)?;
        let deflate = |stream, here: bool| -> Box<dyn Stream> {
            match options.deflate.filter(|_| here && options.protocol == Protocol::Avro) {
                Some(level) => Box::new(Deflating::new(stream, level.min(9))),
                None => stream,
            }
        };
        let mut stream = deflate(Box::new(socket.try_clone()?), deflate_outside);
        if let Some(config) = tls {
            let session = outgoing::start_tls(config, &address.host, &mut stream)?;
            stream = Box::new(StreamOwned::new(session, stream));
        }
        let mut connection = Self {
            socket,
            stream: BufReader::new(deflate(stream, !deflate_outside)),
            protocol: options.protocol,
            max_request_bytes: options.max_request_bytes,
            serial: 0,
            request: Vec::new(),
            batch_limit: None,
        };
        if options.protocol == Protocol::Avro
            && !connection.shake_hands(false)?
            && !connection.shake_hands(true)?
        {
            return Err(malformed("it does not accept Flume's Avro protocol"));
        }
        set_timeouts(&connection.socket, options.request_timeout)?;
        Ok(connection)
    }

    /// Whether the source has closed it, or begun to, since the last call.
    pub fn is_stale(&self) -> bool {
        // Before the first call, what waits may be TLS session tickets.
        outgoing::has_input(&self.socket).is_none_or(|has_input| has_input && self.serial > 0)
    }

    pub fn append<'a>(&mut self, events: impl ExactSizeIterator<Item = EventRef<'a>>) -> io::Result<Reply> {
        self.begin_request();
        let (request, serial) = (&mut self.request, self.serial);
        match self.protocol {
            Protocol::Avro => avro::write_call(request, serial, events),
            Protocol::ThriftCompact => thrift::write_call(request, Encoding::Compact, serial, events),
            Protocol::ThriftBinary => thrift::write_call(request, Encoding::Binary, serial, events),
        }
        let (size, limit) = (self.request.len(), self.max_request_bytes);
        if size > limit {
            return Ok(Reply::TooLarge(format!("it takes {size} bytes, and `max-request-bytes` is {limit}")));
        }
        self.send()?;
        if self.protocol == Protocol::Avro {
            return Ok(avro::read_reply(&self.read_avro_frame()?)?);
        }
        let mut message = Vec::new();
        self.read_buffer(&mut message)?;
        let (serial, answer) = thrift::read_reply(&message)?;
        self.check_serial(serial).map(|()| answer)
    }

    fn shake_hands(&mut self, with_protocol: bool) -> io::Result<bool> {
        self.begin_request();
        avro::write_handshake(&mut self.request, self.serial, with_protocol);
        self.send()?;
        let handshake = avro::read_handshake_reply(&self.read_avro_frame()?)?;
        self.batch_limit = handshake.batch_limit;
        Ok(handshake.matched != ProtocolMatch::None)
    }

    fn begin_request(&mut self) {
        self.serial = self.serial % i32::MAX as u32 + 1;
        self.request.clear();
        self.request.shrink_to(KEPT_REQUEST_BYTES);
    }

    fn send(&mut self) -> io::Result<()> {
        for part in self.request.chunks(PART_BYTES) {
            self.stream.get_mut().write_all(part)?;
            note_sent();
        }
        self.stream.get_mut().flush()
    }

    fn read_avro_frame(&mut self) -> io::Result<Vec<u8>> {
        let serial = self.stream.read_u32::<BigEndian>()?;
        self.check_serial(serial)?;
        let (buffers, mut message) = (self.stream.read_u32::<BigEndian>()?, Vec::new());
        if buffers > avro::MAX_BUFFERS {
            return Err(malformed("its answer has too many parts"));
        }
        (0..buffers).try_for_each(|_| self.read_buffer(&mut message))?;
        Ok(message)
    }

    fn read_buffer(&mut self, message: &mut Vec<u8>) -> io::Result<()> {
        let (start, len) = (message.len(), self.stream.read_u32::<BigEndian>()? as usize);
        if len > MAX_REPLY_BYTES - start {
            return Err(malformed("its answer is not one of this protocol"));
        }
        message.resize(start + len, 0);
        self.stream.read_exact(&mut message[start..])
    }

    fn check_serial(&self, serial: u32) -> io::Result<()> {
        if serial == self.serial { Ok(()) } else { Err(malformed("its answer is not one to this request")) }
    }
}

fn set_timeouts(socket: &TcpStream, timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))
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
