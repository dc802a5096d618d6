//! The answers that a stream's sender is owed, one for each stored line.
//!
//! They are only counted until it has room for them, so a sender that never reads them is not held back.

use std::io;

use tokio::io::{AsyncWrite, AsyncWriteExt};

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

    /// It can be cancelled, and then goes on where it was.
    pub async fn send(&mut self, stream: &mut (impl AsyncWrite + Unpin)) {
        if !self.is_unwanted
            && let Err(error) = self.write(stream).await
        {
            log::debug!("a sender takes no more answers: {error}");
            self.is_unwanted = true;
        }
    }

    async fn write(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while self.owed_bytes > 0 {
            let whole = self.owed_bytes.div_ceil(self.answer.len() as u64);
            let already_sent = (whole * self.answer.len() as u64 - self.owed_bytes) as usize;
            let bytes = self.answer.repeat(whole.min(ANSWERS_PER_WRITE as u64) as usize);
            match stream.write(&bytes[already_sent..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => self.owed_bytes -= count as u64,
            }
        }
        stream.flush().await
    }
}
