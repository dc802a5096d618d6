//! Senders that write one message after another, without waiting for answers.
//!
//! They would not send a refused message again. So while the channel is full nothing more is read, and
//! TCP holds them back.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::acks::{AckingStream, PendingAcks};
use super::connection::LINGER;
use super::{CloseReason, Connection, PutPool};
use crate::api::{ChannelError, Fate};
use crate::backoff::LISTENER_PAUSE;
use crate::event::Batch;

/// Finds the events in one connection's bytes. A clone remembers how far it had come.
pub(crate) trait Splitter: Clone + Send + Sync {
    /// Adds up to `limit` events from the front of `bytes`, and returns how many bytes it is done with.
    /// It fails only on the message at the very front.
    fn split(&mut self, bytes: &[u8], at_end: bool, limit: usize, batch: &mut Batch)
    -> Result<usize, String>;

    /// Whether `split` could get further, now that `fresh` follows the `left_over` bytes of its last call.
    fn may_advance(&self, left_over: usize, fresh: &[u8]) -> bool;

    /// Makes `split` pass over the message that it has just failed on.
    fn skip_message(&mut self) {}

    /// Says that the stream's end, when it comes, is not where the sender meant to stop.
    fn cut_off(&mut self) {}

    /// What to tell the sender after each event has committed.
    fn acknowledgement(&self) -> Vec<u8> {
        Vec::new()
    }

    /// What to tell the sender when its connection is ended.
    fn closing_message(&self, _why: &CloseReason) -> Vec<u8> {
        Vec::new()
    }
}

/// Moves a connection's events into the channels. However it ends, all that has arrived is stored or counted.
pub(crate) async fn read_stream(
    connection: &mut Connection,
    puts: &PutPool,
    splitter: impl Splitter,
) -> Result<(), CloseReason> {
    let (acks, limit) = (PendingAcks::new(splitter.acknowledgement()), puts.batch_limit());
    let mut reader = StreamReader {
        connection,
        puts,
        splitter,
        acks,
        limit,
        dropping_since: None,
        dropped: 0,
        is_cut_off: false,
    };
    let mut outcome = reader.run().await;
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
    is_cut_off: bool,
}

impl<S: Splitter> StreamReader<'_, S> {
    /// Goes on to the end of the stream.
    async fn run(&mut self) -> Result<(), CloseReason> {
        loop {
            let Connection { input, stream, socket, .. } = &mut *self.connection;
            // A sender may never pause. But what has arrived is counted, however long that takes.
            let is_over = self.dropping_since.is_some_and(|since| since.elapsed() >= LINGER);
            if is_over {
                socket.end_input();
            }
            input.hold(input.bytes().len());
            if !input.fill(&mut AckingStream(stream, &mut self.acks)).await? {
                return if is_over { Err(CloseReason::Closing) } else { self.put_all(true).await };
            }
            if !input.is_spilled() || self.splitter.may_advance(input.held_len(), input.bytes()) {
                self.put_all(false).await?;
            }
        }
    }

    /// Ends a connection whose sender has finished.
    async fn finish(&mut self) -> Result<(), CloseReason> {
        let Connection { input, stream, socket, .. } = &mut *self.connection;
        input.wait_for(poll_fn(|context| self.acks.poll_send(stream, context))).await?;
        Ok(socket.set_resets(false)?)
    }

    /// Ends a connection whose sender may still be writing.
    async fn break_off(&mut self, why: &CloseReason) {
        let (closing_message, Connection { input, stream, peer, .. }) =
            (self.splitter.closing_message(why), &mut *self.connection);
        let peer = *peer;
        if self.acks.are_given() || !closing_message.is_empty() {
            let telling = timeout(LINGER, async {
                poll_fn(|context| self.acks.poll_send(stream, context)).await;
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
        self.is_cut_off = true;
        self.splitter.cut_off();
        let rest = async {
            self.put_all(false).await?;
            let read = self.run().await;
            self.put_all(true).await.and(read)
        };
        if let Err(error) = rest.await {
            log::debug!("{peer}: not read to its end, since {error}");
        }
    }

    async fn put_all(&mut self, at_end: bool) -> Result<(), CloseReason> {
        self.connection.input.load().await?;
        // A sender that misses an answer sends the whole line again, so a part of it is of no use.
        let is_useless = at_end && self.is_cut_off && self.acks.are_given();
        while !self.connection.input.bytes().is_empty() {
            if is_useless || self.connection.server.status.is_past_deadline() {
                self.dropping_since.get_or_insert_with(Instant::now);
            }
            let goes_on = match self.dropping_since {
                None => self.put_some(at_end).await?,
                Some(_) => self.drop_some(at_end),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// Says whether there may be more to put without reading.
    async fn put_some(&mut self, at_end: bool) -> Result<bool, CloseReason> {
        let (mut ahead, bytes, limit) = (self.splitter.clone(), self.connection.input.bytes(), self.limit);
        let (mut used, mut count) = (0, 0);
        let attempt = self.puts.put(bytes.len(), |batch| {
            used = ahead.split(bytes, at_end, limit, batch)?;
            count = batch.len();
            Ok(())
        });
        let outcome = match attempt.await {
            Ok(outcome) => outcome,
            Err(why) => {
                self.refuse("unreadable", why)?;
                self.splitter.skip_message();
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
        _ = poll_fn(|context| Poll::Ready(self.acks.poll_send(&mut self.connection.stream, context))).await;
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
    fn drop_some(&mut self, at_end: bool) -> bool {
        let (input, mut events) = (&mut self.connection.input, Batch::new());
        let Ok(used) = self.splitter.split(input.bytes(), at_end, self.puts.batch_limit(), &mut events)
        else {
            self.dropped += 1;
            self.splitter.skip_message();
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
    let ends = (step..bytes.len()).step_by(step).map(|end| (end, false));
    for (end, at_end) in ends.chain([(bytes.len(), true)]) {
        while start < end {
            match splitter.split(&bytes[start..end], at_end, usize::MAX, &mut batch) {
                Ok(0) => break,
                Ok(used) => start += used,
                Err(_) => splitter.skip_message(),
            }
        }
    }
    batch
}
