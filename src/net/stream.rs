//! Senders that write one message after another, without waiting for answers.
//!
//! They would not send a refused message again. So while the channel is full nothing more is read, and
//! TCP holds them back.

use std::time::Duration;

use super::{Connection, Hangup, Inlet};
use crate::api::{ChannelError, Fate};
use crate::event::Batch;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Finds the events in one connection's bytes. A clone remembers how far it had come.
pub(crate) trait Splitter: Clone + Send + Sync {
    /// Adds up to `limit` events from the front of `bytes`, and returns how many bytes it is done with.
    /// It fails only if it has added none.
    fn split(&mut self, bytes: &[u8], at_end: bool, limit: usize, batch: &mut Batch)
    -> Result<usize, String>;
}

/// Moves a connection's events into the channels, and writes `answer` after each has committed.
pub(crate) async fn pump(
    connection: &mut Connection,
    inlet: &Inlet,
    splitter: impl Splitter,
    answer: &[u8],
) -> Result<(), Hangup> {
    let mut pump = Pump { connection, inlet, splitter, answer, limit: inlet.batch_limit() };
    let outcome = pump.run().await;
    let Connection { edge, input, peer, .. } = pump.connection;
    if outcome.is_err() && !input.bytes().is_empty() && !matches!(outcome, Err(Hangup::Unacceptable(_))) {
        let unread = input.bytes();
        let lines = memchr::memchr_iter(b'\n', unread).count() + usize::from(!unread.ends_with(b"\n"));
        edge.counters.fate(Fate::Lost, "connection_ended").add(lines as u64);
        edge.warn(*peer, format_args!("the connection ended with {lines} lines that were not stored"));
    }
    outcome
}

struct Pump<'a, S> {
    connection: &'a mut Connection,
    inlet: &'a Inlet,
    splitter: S,
    answer: &'a [u8],
    limit: usize,
}

impl<S: Splitter> Pump<'_, S> {
    async fn run(&mut self) -> Result<(), Hangup> {
        loop {
            let at_end = !self.connection.fill().await?;
            while !self.connection.input.bytes().is_empty() && self.put_some(at_end).await? {}
            if at_end {
                return Ok(());
            }
        }
    }

    /// Says whether there may be more to put without reading.
    async fn put_some(&mut self, at_end: bool) -> Result<bool, Hangup> {
        let (mut ahead, bytes, limit) = (self.splitter.clone(), self.connection.input.bytes(), self.limit);
        let attempt = self.inlet.run(bytes.len(), |turn| {
            let used = ahead.split(bytes, at_end, limit, &mut turn.batch)?;
            Ok((used, turn.batch.len(), turn.put()))
        });
        let (used, count, outcome) = attempt.await.map_err(Hangup::Unacceptable)?;
        let Connection { edge, peer, .. } = &*self.connection;
        match outcome {
            Ok(()) => self.limit = limit.saturating_mul(2).min(self.inlet.batch_limit()),
            Err(ChannelError::TooLarge(_)) if count > 1 => {
                self.limit = count / 2;
                return Ok(true);
            }
            Err(ChannelError::TooLarge(limit)) if self.answer.is_empty() => {
                edge.counters.fate(Fate::Lost, "too_large").add(1);
                edge.complain(*peer, format_args!("dropped an event: {limit}"));
            }
            Err(ChannelError::TooLarge(limit)) => return Err(Hangup::Unacceptable(limit.to_string())),
            Err(_) if edge.is_past_grace() => return Err(Hangup::Stopping),
            Err(_) => {
                tokio::time::sleep(RETRY_PAUSE).await;
                return Ok(true);
            }
        }
        self.splitter = ahead;
        self.connection.input.consume(used);
        if count > 0 && !self.answer.is_empty() {
            match self.connection.send(&self.answer.repeat(count)).await {
                // A sender that has closed wants no answers, but its last lines may still be here to read.
                Err(Hangup::Io(_)) => self.answer = &[],
                sent => sent?,
            }
        }
        Ok(used > 0)
    }
}

/// The events that a splitter finds when `bytes` arrive `step` at a time, up to its first refusal.
pub(crate) fn split_in_steps(mut splitter: impl Splitter, bytes: &[u8], step: usize) -> Batch {
    let (mut batch, mut start) = (Batch::new(), 0);
    let ends = (step..bytes.len()).step_by(step).map(|end| (end, false));
    for (end, at_end) in ends.chain([(bytes.len(), true)]) {
        while start < end {
            match splitter.split(&bytes[start..end], at_end, usize::MAX, &mut batch) {
                Ok(0) => break,
                Ok(used) => start += used,
                Err(_) => return batch,
            }
        }
    }
    batch
}
