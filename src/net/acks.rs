//! The answers that a stream's sender is owed, one for each stored line.
//!
//! They are only counted until it has room for them, so a sender that never reads them is not held back.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Stream;

const ANSWERS_PER_WRITE: usize = 2048;

pub(super) struct PendingAcks {
    answer: Vec<u8>,
    owed_bytes: u64,
    /// A sender that has closed wants no answers, but its last lines may still be here to read.
    is_unwanted: bool,
}

impl PendingAcks {
    pub fn new(answer: Vec<u8>) -> Self {
        Self { answer, owed_bytes: 0, is_unwanted: false }
    }

    pub fn are_given(&self) -> bool {
        !self.answer.is_empty()
    }

    pub fn owe(&mut self, count: usize) {
        self.owed_bytes += (count * self.answer.len()) as u64;
    }

    pub fn poll_send(&mut self, stream: &mut impl Stream, context: &mut Context<'_>) -> Poll<()> {
        if !self.is_unwanted
            && let Err(error) = ready!(self.poll_write(Pin::new(stream), context))
        {
            log::debug!("a sender takes no more answers: {error}");
            self.is_unwanted = true;
        }
        Poll::Ready(())
    }

    fn poll_write(
        &mut self,
        mut stream: Pin<&mut impl AsyncWrite>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.owed_bytes > 0 {
            let whole = self.owed_bytes.div_ceil(self.answer.len() as u64);
            let already_sent = (whole * self.answer.len() as u64 - self.owed_bytes) as usize;
            let bytes = self.answer.repeat(whole.min(ANSWERS_PER_WRITE as u64) as usize);
            match ready!(stream.as_mut().poll_write(context, &bytes[already_sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.owed_bytes -= count as u64,
            }
        }
        stream.poll_flush(context)
    }
}

/// A stream that sends the answers while it is being read.
pub(super) struct AckingStream<'a, S>(pub &'a mut S, pub &'a mut PendingAcks);

impl<S: Stream> AsyncRead for AckingStream<'_, S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(stream, answers) = self.get_mut();
        _ = answers.poll_send(*stream, context);
        Pin::new(&mut **stream).poll_read(context, out)
    }
}
