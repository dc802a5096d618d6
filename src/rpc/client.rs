//! Sending events to one source or several.

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use rustls::ClientConfig;

use super::connection::PeerConnection;
use super::wire::Reply;
use super::{Address, Options, Strategy};
use crate::api::Counters;
use crate::backoff::{Backoff, Failures};
use crate::event::{Batch, EventRef};
use crate::net::MAX_REQUEST_EVENTS;
use crate::tls::TlsError;

/// What fits Flume's smallest default `transactionCapacity`.
const SAFE_BATCH_SIZE: usize = 100;

/// Why not all events were delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No source took them just now. One that gave no answer may have stored some, so sending the rest
    /// again can repeat events, but loses none.
    #[error("{cause}")]
    Unavailable {
        /// How many events of the batch, from its start, were committed.
        delivered: usize,
        /// What went wrong with each source.
        cause: String,
    },
    /// An event will never be accepted. Those before it were committed, and those after it not sent.
    #[error("{reason}")]
    Rejected {
        /// Its index in the batch.
        index: usize,
        /// Why.
        reason: String,
    },
}

/// A blocking client of Avro or Thrift sources, Flume's or logchute's. It connects when it needs to.
pub struct Client {
    options: Options,
    tls: Option<Arc<ClientConfig>>,
    peers: Vec<Peer>,
    /// The peer whose turn it is.
    next: usize,
    counters: Counters,
}

struct Peer {
    address: Address,
    connection: Option<PeerConnection>,
    deflate_outside: bool,
    failures: Failures,
}

enum Sent {
    Committed(usize),
    TooLarge(usize, String),
}

impl Client {
    /// Reads the TLS stores, if any.
    pub fn new(options: Options) -> Result<Self, TlsError> {
        Self::counting(options, Counters::default())
    }

    pub(crate) fn counting(options: Options, counters: Counters) -> Result<Self, TlsError> {
        let peer = |address| Peer {
            address,
            connection: None,
            deflate_outside: false,
            failures: Failures::default(),
        };
        let peers = options.hosts.iter().cloned().map(peer).collect();
        let mut client = Self { options, tls: None, peers, next: 0, counters };
        client.read_stores().map(|()| client)
    }

    pub(crate) fn read_stores(&mut self) -> Result<(), TlsError> {
        self.tls = self.options.tls.as_ref().map(|tls| tls.config()).transpose()?;
        Ok(())
    }

    /// Connects now, to find out whether any source answers.
    pub fn connect(&mut self) -> Result<(), Error> {
        let connected = self.try_peers(|_| Ok(()));
        self.next = connected.map_err(|cause| Error::Unavailable { delivered: 0, cause })?.0;
        Ok(())
    }

    /// Closes its connections. The next request opens one again.
    pub fn disconnect(&mut self) {
        (0..self.peers.len()).for_each(|peer| self.close(peer));
    }

    /// The most events that the next request will hold.
    pub fn batch_size(&self) -> usize {
        let connection = self.order().first().and_then(|peer| self.peers[*peer].connection.as_ref());
        batch_size(self.options.batch_size, connection)
    }

    /// Returns once a source has committed the event.
    pub fn append<'a>(&mut self, event: impl Into<EventRef<'a>>) -> Result<(), Error> {
        self.append_batch(&Batch::from_iter([event]))
    }

    /// Returns once the events are committed, in as many requests as they need.
    pub fn append_batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.append_from(batch, 0)
    }

    /// Like [`append_batch`](Self::append_batch) for the events from `start` on: to go on after an error.
    pub fn append_from(&mut self, batch: &Batch, mut start: usize) -> Result<(), Error> {
        let mut most = usize::MAX;
        while start < batch.len() {
            let sent = self.send(batch, start..batch.len().min(start.saturating_add(most)));
            match sent.map_err(|cause| Error::Unavailable { delivered: start, cause })? {
                Sent::Committed(count) => start += count,
                Sent::TooLarge(1, reason) => return Err(Error::Rejected { index: start, reason }),
                Sent::TooLarge(count, _) => most = count / 2,
            }
        }
        Ok(())
    }

    /// Sends one request, with as many of the events as it may hold.
    fn send(&mut self, batch: &Batch, events: Range<usize>) -> Result<Sent, String> {
        let configured = self.options.batch_size;
        let (peer, sent) = self.try_peers(|connection| {
            let count = events.len().min(batch_size(configured, Some(connection)));
            // Skipping to the start would take longer with every request.
            let event = |index| batch.get(index).expect("the range is within the batch");
            match connection.append(events.clone().take(count).map(event))? {
                Reply::Committed => Ok(Sent::Committed(count)),
                Reply::TooLarge(reason) => Ok(Sent::TooLarge(count, reason)),
                Reply::Failed => Err(io::Error::other(format!(
                    "it refused {count} events; its channel is full, or has a lower transactionCapacity"
                ))),
                Reply::Error(text) => Err(io::Error::other(format!("it answered: {text}"))),
            }
        })?;
        self.next = match self.options.strategy {
            Strategy::Failover => peer,
            Strategy::RoundRobin => (peer + 1) % self.peers.len(),
            Strategy::Random => fastrand::usize(..self.peers.len()),
        };
        Ok(sent)
    }

    /// The peers to try for the next request, those that failed lately last.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (self.next..self.peers.len()).chain(0..self.next).collect();
        // A `max_backoff` of zero means none, and not the shortest pause.
        let longest = self.options.max_backoff;
        let pause = |count| Backoff::Doubling { longest }.pause(count).min(longest);
        order.sort_by_cached_key(|peer| self.peers[*peer].failures.within(pause));
        order.truncate(self.options.max_attempts.map_or(usize::MAX, NonZeroUsize::get));
        order
    }

    /// Tries the peers until `work` succeeds with one.
    fn try_peers<T>(
        &mut self,
        mut work: impl FnMut(&mut PeerConnection) -> io::Result<T>,
    ) -> Result<(usize, T), String> {
        let mut failures = Vec::new();
        for index in self.order() {
            match self.connection(index).and_then(&mut work) {
                Ok(done) => {
                    let peer = &mut self.peers[index];
                    failures.iter().for_each(|failure| log::warn!("{failure}; using {}", peer.address));
                    peer.failures = Failures::default();
                    return Ok((index, done));
                }
                Err(error) => {
                    self.close(index);
                    let peer = &mut self.peers[index];
                    peer.failures.add();
                    failures.push(format!("cannot send to {}: {}", peer.address, explain(&error)));
                    self.next = (index + 1) % self.peers.len();
                }
            }
        }
        Err(if failures.is_empty() { "there is no host to send to".to_owned() } else { failures.join("; ") })
    }

    fn connection(&mut self, index: usize) -> io::Result<&mut PeerConnection> {
        if self.peers[index].connection.as_ref().is_some_and(PeerConnection::is_stale) {
            self.close(index);
        }
        let peer = &mut self.peers[index];
        let connection = match peer.connection.take() {
            Some(connection) => connection,
            None => {
                let opened = peer.open(&self.options, self.tls.as_ref());
                let counter = if opened.is_ok() { "ConnectionCreatedCount" } else { "ConnectionFailedCount" };
                self.counters.named(counter).add(1);
                opened?
            }
        };
        Ok(peer.connection.insert(connection))
    }

    fn close(&mut self, index: usize) {
        if self.peers[index].connection.take().is_some() {
            self.counters.named("ConnectionClosedCount").add(1);
        }
    }
}

impl Peer {
    /// Flume's releases differ in whether TLS wraps the compression, and do not say, so both are tried.
    fn open(&mut self, options: &Options, tls: Option<&Arc<ClientConfig>>) -> io::Result<PeerConnection> {
        let first = PeerConnection::open(&self.address, options, tls, self.deflate_outside);
        let has_both = tls.is_some() && options.deflate.is_some();
        if !has_both || !first.as_ref().is_err_and(|error| error.kind() != ErrorKind::ConnectionRefused) {
            return first;
        }
        let second = PeerConnection::open(&self.address, options, tls, !self.deflate_outside);
        self.deflate_outside ^= second.is_ok();
        if second.is_ok() || second.as_ref().is_err_and(is_about_certificate) { second } else { first }
    }
}

fn batch_size(configured: Option<NonZeroUsize>, connection: Option<&PeerConnection>) -> usize {
    let size = configured.map(NonZeroUsize::get).or(connection.and_then(|connection| connection.batch_limit));
    size.unwrap_or(SAFE_BATCH_SIZE).min(MAX_REQUEST_EVENTS)
}

fn is_about_certificate(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(_))
    )
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        _ if is_about_certificate(error) => format!("{error}; see `truststore` and `verify-hostname`"),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it did not answer in time".to_owned(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "it closed the connection; if it is running, its log says why".to_owned()
        }
        _ => error.to_string(),
    }
}
