//! Avro's `deflate`: each direction of a connection is one zlib stream.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::write::ZlibEncoder;
use flate2::{Decompress, FlushDecompress, Status};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};

use super::Stream;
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

/// Either end of a connection.
pub(crate) struct Deflating<S> {
    stream: BufReader<S>,
    inflater: Decompress,
    has_ended: bool,
    deflater: Option<ZlibEncoder<Vec<u8>>>,
    unsent: Vec<u8>,
}

impl<S: Stream> Deflating<S> {
    /// Without a `level` it only wraps what it writes as stored blocks. A server's answers are a few bytes, so it
    /// saves the 300 KiB that a compressor would take for each connection.
    pub fn new(stream: S, level: Option<u32>) -> Self {
        const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
        Self {
            stream: BufReader::with_capacity(INPUT_BYTES, stream),
            inflater: Decompress::new(true),
            has_ended: false,
            deflater: level.map(|level| ZlibEncoder::new(Vec::new(), flate2::Compression::new(level))),
            unsent: if level.is_none() { ZLIB_HEADER.to_vec() } else { Vec::new() },
        }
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

/// Unlike flate2's readers, this gives out all that it has before it asks for more, which may never come.
impl<S: Stream> AsyncRead for Deflating<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, inflater, has_ended, .. } = self.get_mut();
        while !*has_ended && out.remaining() > 0 {
            let room = out.initialize_unfilled_to(out.remaining().min(4 * INPUT_BYTES));
            let (read, written) = (inflater.total_in(), inflater.total_out());
            let status = inflater.decompress(stream.buffer(), room, FlushDecompress::None);
            *has_ended = status.map_err(|_| not_deflate())? == Status::StreamEnd;
            let (read, written) = (inflater.total_in() - read, inflater.total_out() - written);
            Pin::new(&mut *stream).consume(read as usize);
            out.advance(written as usize);
            if written > 0 || *has_ended {
                break;
            } else if stream.buffer().is_empty() {
                *has_ended = ready!(Pin::new(&mut *stream).poll_fill_buf(context))?.is_empty();
            } else if read == 0 {
                return Poll::Ready(Err(not_deflate()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

fn not_deflate() -> io::Error {
    let advice = "its bytes are not deflated; both ends need the same `compression-type`";
    io::Error::new(io::ErrorKind::InvalidData, advice)
}

impl<S: Stream> AsyncWrite for Deflating<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() > INPUT_BYTES {
            ready!(self.poll_send(context))?;
        }
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        let (Self { deflater, unsent, .. }, bytes) = (self.get_mut(), &bytes[..len.into()]);
        if let Some(deflater) = deflater {
            deflater.write_all(bytes)?;
            deflater.flush()?;
            unsent.append(deflater.get_mut());
        } else {
            unsent.push(0);
            unsent.extend([len, !len].iter().flat_map(|half| half.to_le_bytes()));
            unsent.extend_from_slice(bytes);
        }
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
