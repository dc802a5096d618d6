//! Accepting connections, and ending them in good order.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{Notify, Semaphore};
use tokio::task::block_in_place;
use tokio_rustls::TlsAcceptor;

use super::budget::Budget;
use super::inlet::MAX_PUTS;
use super::warnings::Warnings;
use super::{Connection, Hangup, Listen, connection, listen};
use crate::api::{ComponentError, Counter, Counters};

/// How long after a stop the connections still read what has been sent to them.
const GRACE: Duration = Duration::from_secs(2);
/// Only a put that hangs makes a stop take this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_WORKERS: usize = 4;
const MAX_LOOKUPS: usize = 16;
/// The most refused connections that are kept open for a moment, to be told why.
const MAX_TOLD: usize = 32;

/// What the connections of one server share.
pub(crate) struct Edge {
    pub listen: Listen,
    pub counters: Counters,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) budget: Budget,
    open: Mutex<usize>,
    open_count: Counter,
    told: Arc<Semaphore>,
    lookups: Semaphore,
    warnings: Warnings,
    stopped_at: OnceLock<Instant>,
    stop: Notify,
}

impl Edge {
    /// Logs and counts something wrong that a sender did.
    pub fn complain(&self, peer: SocketAddr, what: impl Display) {
        self.counters.named("EventReadFail").add(1);
        self.warn(peer, what);
    }

    pub fn warn(&self, peer: SocketAddr, what: impl Display) {
        self.warnings.warn(format_args!("{peer}: {what}"));
    }

    pub fn is_stopping(&self) -> bool {
        self.stopped_at.get().is_some()
    }

    pub(super) fn is_past_grace(&self) -> bool {
        self.stopped_at.get().is_some_and(|at| at.elapsed() > GRACE)
    }

    pub(super) async fn stopped(&self) {
        let told = self.stop.notified();
        if !self.is_stopping() {
            told.await;
        }
    }

    /// Runs something that waits for the name service, apart from the async threads.
    pub async fn look_up<T>(&self, lookup: impl FnOnce() -> T) -> T {
        let _turn = self.lookups.acquire().await;
        block_in_place(lookup)
    }

    fn refuse(&self, peer: SocketAddr, why: impl Display) {
        self.counters.named("ConnectionRefusedCount").add(1);
        self.warn(peer, format_args!("refused, since {why}"));
    }
}

/// One of the connections that `max-connections` allows.
struct Slot(Arc<Edge>);

impl Slot {
    fn take(edge: &Arc<Edge>) -> Option<Self> {
        let mut open = edge.open.lock();
        (*open < edge.listen.max_connections).then(|| {
            *open += 1;
            edge.open_count.set(*open as u64);
            Self(Arc::clone(edge))
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        *open -= 1;
        self.0.open_count.set(*open as u64);
    }
}

/// What a server does with its connections.
pub(super) trait Handler: Send + Sync + 'static {
    /// What to say to a connection over the limit.
    const BUSY: &'static str;

    fn serve(&self, connection: &mut Connection) -> impl Future<Output = Result<(), Hangup>> + Send;
}

/// A running TCP server. Dropping it stops it, once the requests under way are answered.
pub(crate) struct Server {
    runtime: Option<Runtime>,
    addresses: Vec<SocketAddr>,
    edge: Arc<Edge>,
    /// Each task holds a sender, so this disconnects when the last one has ended.
    tasks: Mutex<mpsc::Receiver<()>>,
}

impl Server {
    pub(super) fn start(
        name: &str,
        mut listen: Listen,
        counters: Counters,
        handler: impl Handler,
    ) -> Result<Self, ComponentError> {
        let sockets =
            listen.ports.iter().map(|port| listen::bind(&listen.host, *port, socket2::Type::STREAM));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        // Connections must leave the channels some descriptors for their files.
        let descriptors = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        listen.max_connections = listen.max_connections.min(descriptors.unwrap_or(usize::MAX) / 4 * 3);
        let edge = Arc::new(Edge {
            tls: listen.tls.as_ref().map(|tls| tls.config()).transpose()?.map(TlsAcceptor::from),
            budget: Budget::new(listen.max_buffered_bytes),
            open: Mutex::new(0),
            open_count: counters.named("OpenConnectionCount"),
            told: Arc::new(Semaphore::new(MAX_TOLD)),
            lookups: Semaphore::new(MAX_LOOKUPS),
            warnings: Warnings::new(name),
            stopped_at: OnceLock::new(),
            stop: Notify::new(),
            listen,
            counters,
        });
        let server = Self::spawn(name, sockets, edge, Arc::new(handler));
        let server =
            server.map_err(|error| ComponentError::outage(format!("cannot start to serve: {error}")))?;
        server.addresses().iter().for_each(|address| log::info!("{name} listens on {address}"));
        Ok(server)
    }

    fn spawn(
        name: &str,
        sockets: Vec<socket2::Socket>,
        edge: Arc<Edge>,
        handler: Arc<impl Handler>,
    ) -> io::Result<Self> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        // No more can block at once. On a busy machine, short blocks would otherwise start hundreds.
        builder.max_blocking_threads(MAX_PUTS + MAX_LOOKUPS);
        let runtime =
            builder.worker_threads(workers).thread_name(name.replace('\0', "")).enable_all().build()?;
        let (task, tasks) = mpsc::channel();
        let mut addresses = Vec::new();
        for socket in sockets {
            let _inside = runtime.enter();
            let listener = TcpListener::from_std(socket.into())?;
            addresses.push(listener.local_addr()?);
            runtime.spawn(accept(listener, Arc::clone(&edge), Arc::clone(&handler), task.clone()));
        }
        Ok(Self { runtime: Some(runtime), addresses, edge, tasks: Mutex::new(tasks) })
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// False if its tasks have all ended, which only a bug can cause.
    pub(super) fn is_serving(&self) -> bool {
        self.tasks.lock().try_recv() != Err(mpsc::TryRecvError::Disconnected)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.edge.stopped_at.get_or_init(Instant::now);
        self.edge.stop.notify_waiters();
        if self.tasks.lock().recv_timeout(STOP_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.edge.warnings.warn("stopping with requests unanswered, since the channel does not respond");
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn accept<H: Handler>(listener: TcpListener, edge: Arc<Edge>, handler: Arc<H>, task: mpsc::Sender<()>) {
    while !edge.is_past_grace() {
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = edge.stopped() => break,
        };
        match accepted {
            Ok((socket, peer)) => {
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                let Some(slot) = Slot::take(&edge) else {
                    turn_away(socket, peer, &edge, H::BUSY);
                    continue;
                };
                let (handler, task) = (Arc::clone(&handler), task.clone());
                tokio::spawn(async move {
                    if let Some(connection) = converse(socket, peer, &slot.0, &*handler).await {
                        // A stop waits only for its start. It is a new task, since one that has blocked in place
                        // may run on past the runtime's end, where a timer panics.
                        tokio::spawn(async move {
                            connection.close(task).await;
                            drop(slot);
                        });
                    }
                });
            }
            Err(error) => {
                edge.warnings.warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    // The port must be free by the time that the stop returns.
    drop(listener);
}

fn turn_away(mut socket: TcpStream, peer: SocketAddr, edge: &Edge, answer: &'static str) {
    let limit = edge.listen.max_connections;
    edge.refuse(
        peer,
        format_args!("{limit} connections are open; raise `max-connections` and the limit on open files"),
    );
    if edge.tls.is_none()
        && !answer.is_empty()
        && let Ok(turn) = Arc::clone(&edge.told).try_acquire_owned()
    {
        tokio::spawn(async move {
            if socket.write_all(answer.as_bytes()).await.is_ok() {
                connection::close(socket, ()).await;
            }
            drop(turn);
        });
    }
}

async fn converse(
    socket: TcpStream,
    peer: SocketAddr,
    edge: &Arc<Edge>,
    handler: &impl Handler,
) -> Option<Connection> {
    let report = |hangup: Hangup| match hangup {
        Hangup::Stopping | Hangup::Idle(_) => log::debug!("{peer}: closed, since {hangup}"),
        Hangup::Io(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
            log::debug!("{peer}: {error}");
        }
        _ => edge.complain(peer, format_args!("closed, since {hangup}")),
    };
    let local = socket.local_addr().map_err(|error| report(error.into())).ok()?.ip().to_canonical();
    let (filter, allows) = (&edge.listen.filter, || edge.listen.filter.allows(peer.ip(), local));
    if !(if filter.looks_up_names() { edge.look_up(allows).await } else { allows() }) {
        edge.refuse(peer, "`ipFilterRules` deny it");
        return None;
    }
    let mut connection = Connection::open(socket, peer, Arc::clone(edge)).await.map_err(report).ok()??;
    handler.serve(&mut connection).await.unwrap_or_else(report);
    Some(connection)
}
