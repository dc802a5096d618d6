//! Avro's `deflate`: each direction of a connection is one zlib stream.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::write::ZlibEncoder;
use flate2::{Decompress, FlushDecompress, Status};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::config::Choice;

const INPUT_BYTES: usize = 16 << 10;

/// What `compression-type` can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Deflate,
}

impl Choice for Compression {
    const CHOICES: &'static [(&'static str, Self)] = &[("none", Self::None), ("deflate", Self::Deflate)];
}

/// Unlike flate2's readers, this gives out all that it has before it asks for more, which may never come.
struct Inflater {
    state: Decompress,
    input: Box<[u8]>,
    unread: std::ops::Range<usize>,
    ended: bool,
}

impl Inflater {
    fn new() -> Self {
        Self { state: Decompress::new(true), input: vec![0; INPUT_BYTES].into(), unread: 0..0, ended: false }
    }

    /// Gives what [`Read::read`] would, or `None` once `input` must be filled again.
    fn inflate(&mut self, out: &mut [u8]) -> io::Result<Option<usize>> {
        while !self.ended && !out.is_empty() {
            let (read, written) = (self.state.total_in(), self.state.total_out());
            let status = self.state.decompress(&self.input[self.unread.clone()], out, FlushDecompress::None);
            self.ended = status.map_err(|_| not_deflate())? == Status::StreamEnd;
            let (read, written) = (self.state.total_in() - read, self.state.total_out() - written);
            self.unread.start += read as usize;
            match (written, self.unread.is_empty()) {
                (1.., _) => return Ok(Some(written as usize)),
                (0, true) if !self.ended => return Ok(None),
                _ if read == 0 && !self.ended => return Err(not_deflate()),
                _ => {}
            }
        }
        Ok(Some(0))
    }

    fn filled(&mut self, count: usize) {
        (self.unread, self.ended) = (0..count, count == 0);
    }
}

fn not_deflate() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "its bytes are not deflated; both ends need the same `compression-type`",
    )
}

/// The server's end. Its answers are a few bytes, so it only wraps them as stored blocks, and saves the
/// 300 KiB that a compressor would take for each connection.
pub(super) struct Inflating<S> {
    stream: S,
    inflater: Inflater,
    unsent: Vec<u8>,
}

impl<S: AsyncWrite + Unpin> Inflating<S> {
    pub fn new(stream: S) -> Self {
        const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
        Self { stream, inflater: Inflater::new(), unsent: ZLIB_HEADER.to_vec() }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(self.unsent.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Inflating<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, inflater, .. } = self.get_mut();
        loop {
            let room = out.initialize_unfilled_to(out.remaining().min(4 * INPUT_BYTES));
            if let Some(count) = inflater.inflate(room)? {
                out.advance(count);
                return Poll::Ready(Ok(()));
            }
            let mut input = ReadBuf::new(&mut inflater.input);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut input))?;
            let count = input.filled().len();
            inflater.filled(count);
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Inflating<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() > INPUT_BYTES {
            ready!(self.poll_send(context))?;
        }
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.unsent.push(0);
        self.unsent.extend([len, !len].iter().flat_map(|half| half.to_le_bytes()));
        self.unsent.extend_from_slice(&bytes[..len.into()]);
        Poll::Ready(Ok(len.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The client's end.
pub(crate) struct Deflating<S> {
    stream: S,
    inflater: Inflater,
    deflater: ZlibEncoder<Vec<u8>>,
    unflushed: bool,
}

impl<S: Write> Deflating<S> {
    pub fn new(stream: S, level: u32) -> Self {
        let deflater = ZlibEncoder::new(Vec::new(), flate2::Compression::new(level));
        Self { stream, inflater: Inflater::new(), deflater, unflushed: false }
    }

    fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(self.deflater.get_ref())?;
        self.deflater.get_mut().clear();
        Ok(())
    }
}

impl<S: Read> Read for Deflating<S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(count) = self.inflater.inflate(out)? {
                return Ok(count);
            }
            let count = self.stream.read(&mut self.inflater.input)?;
            self.inflater.filled(count);
        }
    }
}

impl<S: Write> Write for Deflating<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send()?;
        self.unflushed = true;
        self.deflater.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unflushed) {
            self.deflater.flush()?;
        }
        self.send()?;
        self.stream.flush()
    }
}
