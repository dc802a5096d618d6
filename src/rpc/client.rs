//! Sending events to one source or several.

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::sync::Arc;

use rustls::ClientConfig;

use super::connection::PeerConnection;
use super::{Address, Options, Strategy};
use crate::api::{Counters, EventId};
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
    /// One for each of the hosts.
    peers: Vec<Peer>,
    /// The peer whose turn it is.
    next: usize,
    counters: Counters,
}

#[derive(Default)]
struct Peer {
    connection: Option<PeerConnection>,
    deflate_outside: bool,
    failures: Failures,
}

impl Client {
    /// Reads the TLS stores, if any.
    pub fn new(options: Options) -> Result<Self, TlsError> {
        Self::counting(options, Counters::default())
    }

    pub(crate) fn counting(options: Options, counters: Counters) -> Result<Self, TlsError> {
        let peers = options.hosts.iter().map(|_| Peer::default()).collect();
        let mut client = Self { options, tls: None, peers, next: 0, counters };
        client.read_stores().map(|()| client)
    }

    pub(crate) fn read_stores(&mut self) -> Result<(), TlsError> {
        self.tls = self.options.tls.as_ref().map(|tls| tls.config()).transpose()?;
        Ok(())
    }

    /// Connects now, to find out whether any source answers.
    pub fn connect(&mut self) -> Result<(), Error> {
        self.try_peers(0, |_, _| Ok(()))
    }

    /// Closes its connections. The next request opens one again.
    pub fn disconnect(&mut self) {
        (0..self.peers.len()).for_each(|peer| self.close(peer));
    }

    /// The most events that the next request will hold.
    pub fn batch_size(&self) -> usize {
        let connection = self.order().first().and_then(|peer| self.peers[*peer].connection.as_ref());
        batch_size(&self.options, connection)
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
    pub fn append_from(&mut self, batch: &Batch, start: usize) -> Result<(), Error> {
        self.append_once(batch, start, &[], &mut Vec::new())
    }

    /// Likewise, with the ids that [`Intake::put_once`](crate::api::Intake::put_once) takes. What that returns is added
    /// to `known`, unless the source may know it from this very call.
    pub(crate) fn append_once(
        &mut self,
        batch: &Batch,
        mut start: usize,
        ids: &[Option<EventId>],
        known: &mut Vec<EventId>,
    ) -> Result<(), Error> {
        let (mut most, mut unsent) = (usize::MAX, start);
        while start < batch.len() {
            let (count, outcome) = self.try_peers(start, |connection, options| {
                let count = (batch.len() - start).min(most).min(batch_size(options, Some(connection)));
                let is_first_try = start >= unsent;
                unsent = unsent.max(start + count);
                let outcome = connection.append(batch, start..start + count, ids, options)?;
                Ok((count, outcome.map(|named| known.extend(named.into_iter().filter(|_| is_first_try)))))
            })?;
            self.next = match self.options.strategy {
                Strategy::Failover => self.next,
                Strategy::RoundRobin => (self.next + 1) % self.peers.len(),
                Strategy::Random => fastrand::usize(..self.peers.len()),
            };
            match outcome {
                Ok(()) => start += count,
                Err(reason) if count == 1 => return Err(Error::Rejected { index: start, reason }),
                Err(_) => most = count / 2,
            }
        }
        Ok(())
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

    /// Tries the peers until `work` succeeds with one, whose turn it then is.
    fn try_peers<T>(
        &mut self,
        delivered: usize,
        mut work: impl FnMut(&mut PeerConnection, &Options) -> io::Result<T>,
    ) -> Result<T, Error> {
        let mut failures = Vec::new();
        for index in self.order() {
            let outcome = self.with_connection(index, &mut work);
            let (address, peer) = (&self.options.hosts[index], &mut self.peers[index]);
            match outcome {
                Ok(done) => {
                    failures.iter().for_each(|failure| log::warn!("{failure}; using {address}"));
                    (peer.failures, self.next) = (Failures::default(), index);
                    return Ok(done);
                }
                Err(error) => failures.push(format!("cannot send to {address}: {}", explain(&error))),
            }
            peer.failures.add();
            self.close(index);
            self.next = (index + 1) % self.peers.len();
        }
        let cause =
            if failures.is_empty() { "there is no host to send to".into() } else { failures.join("; ") };
        Err(Error::Unavailable { delivered, cause })
    }

    fn with_connection<T>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut PeerConnection, &Options) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.peers[index].connection.as_ref().is_some_and(PeerConnection::is_stale) {
            self.close(index);
        }
        let peer = &mut self.peers[index];
        if let Some(connection) = &mut peer.connection {
            return work(connection, &self.options);
        }
        let opened = peer.open(&self.options.hosts[index], &self.options, self.tls.as_ref());
        let counter = if opened.is_ok() { "ConnectionCreatedCount" } else { "ConnectionFailedCount" };
        self.counters.named(counter).add(1);
        work(peer.connection.insert(opened?), &self.options)
    }

    fn close(&mut self, index: usize) {
        if self.peers[index].connection.take().is_some() {
            self.counters.named("ConnectionClosedCount").add(1);
        }
    }
}

impl Peer {
    /// Flume's releases differ in whether TLS wraps the compression, and do not say, so both are tried.
    fn open(
        &mut self,
        address: &Address,
        options: &Options,
        tls: Option<&Arc<ClientConfig>>,
    ) -> io::Result<PeerConnection> {
        let first = PeerConnection::open(address, options, tls, self.deflate_outside);
        let has_both = tls.is_some() && options.deflate.is_some();
        if !has_both || !first.as_ref().is_err_and(|error| error.kind() != ErrorKind::ConnectionRefused) {
            return first;
        }
        let second = PeerConnection::open(address, options, tls, !self.deflate_outside);
        self.deflate_outside ^= second.is_ok();
        if second.is_ok() || second.as_ref().is_err_and(is_about_certificate) { second } else { first }
    }
}

fn batch_size(options: &Options, connection: Option<&PeerConnection>) -> usize {
    let size = options.batch_size.map(NonZeroUsize::get).or_else(|| connection?.batch_limit);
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
        ErrorKind::TimedOut => "it did not answer in time".to_owned(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "it closed the connection; if it is running, its log says why".to_owned()
        }
        _ => error.to_string(),
    }
}
