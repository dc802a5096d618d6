//! Senders that write one message after another, without waiting for answers.
//!
//! They would not send a refused message again. So while the channel is full nothing more is read, and
//! TCP holds them back.

use std::time::Instant;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::acks::PendingAcks;
use super::connection::{LINGER, without_waiting};
use super::{AckMode, CloseReason, Connection, PutPool};
use crate::api::{ChannelError, Fate};
use crate::backoff::LISTENER_PAUSE;
use crate::event::Batch;

/// What follows the bytes that a splitter is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    /// More may come.
    Open,
    Finished,
    /// Nothing, though the sender did not mean to stop there.
    CutOff,
}

/// Finds the events in one connection's bytes. A clone remembers how far it had come.
pub(crate) trait Splitter: Clone + Send + Sync {
    /// Adds up to `limit` events from the front of `bytes`, and returns how many bytes it is done with.
    /// It fails only on the message at the very front, which it then passes over.
    fn split(&mut self, bytes: &[u8], end: End, limit: usize, batch: &mut Batch) -> Result<usize, String>;

    /// Whether `split` could get further, now that `fresh` follows the `left_over` bytes of its last call.
    fn may_advance(&self, left_over: usize, fresh: &[u8]) -> bool;

    /// An answer as the sender reads it. Empty if the protocol has none.
    fn encode(&self, _answer: &str) -> Vec<u8> {
        Vec::new()
    }
}

/// Moves a connection's events into the channels. However it ends, all that has arrived is stored or counted.
pub(crate) async fn read_stream(
    connection: &mut Connection,
    puts: &PutPool,
    splitter: impl Splitter,
) -> Result<(), CloseReason> {
    let is_answered = connection.server.listen.ack_mode == AckMode::AnsweredStream;
    let acks = PendingAcks::new(if is_answered { splitter.encode("OK\n") } else { Vec::new() });
    let limit = puts.batch_limit();
    let mut reader =
        StreamReader { connection, puts, splitter, acks, limit, dropping_since: None, dropped: 0 };
    let mut outcome = reader.run(End::Finished).await;
    if outcome.is_ok() {
        outcome = reader.finish().await;
    }
    if let Err(why) = &outcome {
        reader.break_off(why).await;
    }
    let StreamReader { connection: Connection { server, input, peer, .. }, dropped, .. } = reader;
    if dropped > 0 {
        server.status.counters.fate(Fate::Lost, "connection_ended").add(dropped as u64);
        server.warn(*peer, format_args!("the connection ended with {dropped} events that were not stored"));
    }
    server.lose_bytes(*peer, (input.held_len() + input.bytes().len()) as u64);
    outcome
}

struct StreamReader<'a, S> {
    connection: &'a mut Connection,
    puts: &'a PutPool,
    splitter: S,
    acks: PendingAcks,
    limit: usize,
    /// Since when events can no longer be stored, and are only counted.
    dropping_since: Option<Instant>,
    dropped: usize,
}

impl<S: Splitter> StreamReader<'_, S> {
    /// Goes on to the end of the stream, which it takes for `end`.
    async fn run(&mut self, end: End) -> Result<(), CloseReason> {
        loop {
            let Connection { input, stream, socket, .. } = &mut *self.connection;
            // A sender may never pause. But what has arrived is counted, however long that takes.
            let is_over = self.dropping_since.is_some_and(|since| since.elapsed() >= LINGER);
            if is_over {
                socket.end_input();
            }
            input.hold(input.bytes().len());
            let (mut reading, mut writing) = tokio::io::split(stream);
            let answering = async {
                self.acks.send(&mut writing).await;
                std::future::pending().await
            };
            let has_more = tokio::select! {
                biased;
                never = answering => never,
                filled = input.fill(&mut reading) => filled?,
            };
            if !has_more {
                return if is_over { Err(CloseReason::Closing) } else { self.put_all(end).await };
            }
            if !input.is_spilled() || self.splitter.may_advance(input.held_len(), input.bytes()) {
                self.put_all(End::Open).await?;
            }
        }
    }

    /// Ends a connection whose sender has finished.
    async fn finish(&mut self) -> Result<(), CloseReason> {
        let Connection { input, stream, socket, .. } = &mut *self.connection;
        input.wait_for(self.acks.send(stream)).await?;
        Ok(socket.set_resets(false)?)
    }

    /// Ends a connection whose sender may still be writing.
    async fn break_off(&mut self, why: &CloseReason) {
        let closing_message = match why {
            CloseReason::Closing | CloseReason::Io(_) => Vec::new(),
            _ => self.splitter.encode(&format!("FAILED: {why}\n")),
        };
        let Connection { input, stream, peer, .. } = &mut *self.connection;
        let peer = *peer;
        if self.acks.are_given() || !closing_message.is_empty() {
            let telling = timeout(LINGER, async {
                self.acks.send(stream).await;
                stream.write_all(&closing_message).await?;
                stream.shutdown().await
            });
            if let Err(error) = telling.await.unwrap_or_else(|late| Err(late.into())) {
                log::debug!("{peer}: cannot be told that its connection ends: {error}");
            }
        }
        input.timeouts.linger();
        if self.acks.are_given() && !closing_message.is_empty() {
            // The sender has been told that nothing more is stored.
            self.dropping_since.get_or_insert_with(Instant::now);
        }
        let rest = async {
            self.put_all(End::Open).await?;
            let read = self.run(End::CutOff).await;
            self.put_all(End::CutOff).await.and(read)
        };
        if let Err(error) = rest.await {
            log::debug!("{peer}: not read to its end, since {error}");
        }
    }

    async fn put_all(&mut self, end: End) -> Result<(), CloseReason> {
        self.connection.input.load().await?;
        // A sender that misses an answer sends the whole line again, so a part of it is of no use.
        let is_useless = end == End::CutOff && self.acks.are_given();
        while !self.connection.input.bytes().is_empty() {
            if is_useless || self.connection.server.status.is_past_deadline() {
                self.dropping_since.get_or_insert_with(Instant::now);
            }
            let goes_on = match self.dropping_since {
                None => self.put_some(end).await?,
                Some(_) => self.drop_some(end),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// Says whether there may be more to put without reading.
    async fn put_some(&mut self, end: End) -> Result<bool, CloseReason> {
        let (mut ahead, bytes, limit) = (self.splitter.clone(), self.connection.input.bytes(), self.limit);
        let (mut used, mut count) = (0, 0);
        let attempt = self.puts.put(bytes.len(), |batch| {
            used = ahead.split(bytes, end, limit, batch)?;
            count = batch.len();
            Ok(())
        });
        let outcome = match attempt.await {
            Ok(outcome) => outcome,
            Err(why) => {
                self.refuse("unreadable", why)?;
                self.splitter = ahead;
                return Ok(true);
            }
        };
        match outcome {
            Ok(()) => self.limit = limit.saturating_mul(2).min(self.puts.batch_limit()),
            Err(ChannelError::TooLarge(_)) if count > 1 => {
                self.limit = count / 2;
                return Ok(true);
            }
            Err(ChannelError::TooLarge(limit)) => self.refuse("too_large", limit.to_string())?,
            // A stop does not wait for a failed channel to be opened again.
            Err(ChannelError::Closed) if self.connection.server.status.is_stopping() => {
                self.dropping_since = Some(Instant::now());
                return Ok(true);
            }
            Err(_) => {
                tokio::time::sleep(LISTENER_PAUSE).await;
                return Ok(true);
            }
        }
        self.splitter = ahead;
        self.connection.input.consume(used);
        self.acks.owe(count);
        // Those that the sender has room for go now, since the next put may take long.
        without_waiting(self.acks.send(&mut self.connection.stream)).await;
        Ok(used > 0)
    }

    /// A sender that gets answers is told, by the end of its connection. Any other loses this one event.
    fn refuse(&self, cause: &'static str, why: String) -> Result<(), CloseReason> {
        if self.acks.are_given() {
            return Err(CloseReason::Unacceptable(why));
        }
        let Connection { server, peer, .. } = &*self.connection;
        server.status.counters.fate(Fate::Lost, cause).add(1);
        server.report_fault(*peer, format_args!("dropped an event: {why}"));
        Ok(())
    }

    /// Counts events in place of storing them, and says whether there may be more without reading.
    fn drop_some(&mut self, end: End) -> bool {
        let (input, mut events) = (&mut self.connection.input, Batch::new());
        let Ok(used) = self.splitter.split(input.bytes(), end, self.puts.batch_limit(), &mut events) else {
            self.dropped += 1;
            return true;
        };
        self.dropped += events.len();
        input.consume(used);
        used > 0
    }
}

/// The events that a splitter finds when `bytes` arrive `step` at a time, without the messages that it refuses.
#[cfg(feature = "internals")]
pub(crate) fn split_in_steps(mut splitter: impl Splitter, bytes: &[u8], step: usize) -> Batch {
    let (mut batch, mut start) = (Batch::new(), 0);
    let ends = (step..bytes.len()).step_by(step).map(|until| (until, End::Open));
    for (until, end) in ends.chain([(bytes.len(), End::Finished)]) {
        while start < until {
            match splitter.split(&bytes[start..until], end, usize::MAX, &mut batch) {
                Ok(0) => break,
                Ok(used) => start += used,
                Err(_) => {}
            }
        }
    }
    batch
}
