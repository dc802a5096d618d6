//! UDP sources. One thread empties the socket while another commits, and whatever is dropped is counted.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::filter::IpFilter;
use super::server::Task;
use super::source::{Transport, listening_source};
use super::status::Status;
use super::{AckMode, ListenConfig, Server, listen};
use crate::api::{ChannelError, ComponentError, Environment, Fate, Intake, Source};
use crate::backoff::LISTENER_PAUSE;
use crate::config::{ConfigError, Context};
use crate::event::Batch;
use crate::settings;

settings! {
    pub(crate) struct DatagramSettings {
        /// The bytes of events that may wait for the channel. Past it, they are dropped and counted.
        "max-buffered-bytes" max_buffered_bytes: NonZeroUsize = "33554432";
    }
}

/// What to ask of the kernel, which grants no more than `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// What a batch spends on each event besides its bytes.
const EVENT_OVERHEAD: usize = 24;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Adds the events in a sender's datagram to a batch.
pub(super) type Decode = Arc<dyn Fn(&[u8], SocketAddr, &mut Batch) + Send + Sync>;

/// What the two threads share.
struct Relay {
    listen: ListenConfig,
    decode: Decode,
    status: Arc<Status>,
    intake: Arc<dyn Intake>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    bytes: usize,
}

pub(crate) fn udp_source(
    context: &Context,
    host: String,
    port: u16,
    decode: impl Fn(&[u8], SocketAddr, &mut Batch) + Send + Sync + 'static,
    env: &Environment,
) -> Result<Source, ConfigError> {
    if context.get("ssl")? == Some(true) {
        return Err(context.error("ssl", "UDP cannot be encrypted; use a TCP source"));
    }
    let mut listen = ListenConfig::read(&Context::new([]), host, vec![port], Duration::ZERO)?;
    listen.ack_mode = AckMode::OneWayStream("UDP has no acknowledgements");
    listen.filter = IpFilter::read(context)?;
    listen.limits.max_buffered_bytes = DatagramSettings::read(context)?.max_buffered_bytes;
    Ok(listening_source(listen, Transport::Udp(Arc::new(decode)), env))
}

pub(super) fn serve(
    name: &str,
    listen: ListenConfig,
    env: &Environment,
    decode: Decode,
    intake: Arc<dyn Intake>,
) -> Result<Server, ComponentError> {
    let socket = listen::bind(&listen.host, listen.ports[0], socket2::Type::DGRAM)?;
    let (server, task) = Server::new(name, env);
    let relay = Relay { listen, decode, status: Arc::clone(&server.status), intake, queue: Mutex::default() };
    let spawned = spawn(socket, Arc::new(relay), task).map(|()| server);
    spawned.map_err(|error| ComponentError::outage(format!("cannot start to read: {error}")))
}

fn spawn(socket: socket2::Socket, relay: Arc<Relay>, task: Task) -> io::Result<()> {
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    let (socket, name) = (UdpSocket::from(socket), &relay.status.name);
    log::info!("{name} listens on {} (UDP)", socket.local_addr()?);
    let [first, second] = [(); 2].map(|()| std::thread::Builder::new().name(name.replace('\0', "")));
    // The reader rings when it has queued events. Through this each thread also learns that the other has ended.
    let (bell, rings) = mpsc::sync_channel(1);
    let (committer, committing) = (Arc::clone(&relay), task.clone());
    first.spawn(move || {
        let batches = rings.iter().flat_map(|()| std::iter::from_fn(|| committer.queue.lock().pop()));
        batches.for_each(|batch| committer.commit(&batch));
        drop(committing);
    })?;
    second.spawn(move || {
        if let Err(error) = relay.read(socket, bell) {
            log::warn!("{}: cannot read from its socket: {error}", relay.status.name);
        }
        drop(task);
    })?;
    Ok(())
}

impl Relay {
    fn read(&self, socket: UdpSocket, bell: mpsc::SyncSender<()>) -> io::Result<()> {
        let Self { listen, decode, status, intake, queue } = self;
        let (mut datagram, mut events, local) = (vec![0; 1 << 16], Batch::new(), socket.local_addr()?);
        let (mut drops, mut counted_at, mut drops_possible) = (0, Instant::now(), false);
        let (mut max_bytes, batch_limit) = (listen.limits.max_buffered_bytes.get(), intake.batch_limit());
        let mut is_shut = false;
        loop {
            if status.is_stopping() && !is_shut {
                // A connected socket keeps what it has and takes nothing new, so it can be read to its end.
                if let Err(error) = socket.connect(local) {
                    status
                        .warn(format_args!("datagrams that come during the stop may go uncounted: {error}"));
                }
                // What the socket holds has nowhere else to wait.
                max_bytes = max_bytes.saturating_add(2 * SOCKET_BUFFER_BYTES);
                is_shut = true;
            }
            let mut done = status.is_long_past_deadline();
            match socket.recv_from(&mut datagram) {
                Ok((len, _)) if status.is_past_deadline() => {
                    status.counters.lost_bytes("stopped").add(len as u64);
                    status.warn(format_args!("dropped {len} bytes that were not read before the stop"));
                }
                Ok((len, sender)) => {
                    let sender = SocketAddr::new(sender.ip().to_canonical(), sender.port());
                    if listen.filter.allows(sender.ip(), local.ip()) {
                        events.clear();
                        decode(&datagram[..len], sender, &mut events);
                        let kept = queue.lock().push(&events, batch_limit, max_bytes);
                        self.lose(events.len() - kept, "channel_full", "the channel is full or too slow");
                        done |= bell.try_send(()) == Err(mpsc::TrySendError::Disconnected(()));
                    } else {
                        status.counters.fate(Fate::Filtered, "ip_filter").add(1);
                    }
                    drops_possible = true;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && is_shut => done = true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => wait_for_datagram(&socket)?,
                Err(error) => return Err(error),
            }
            if drops_possible && (done || counted_at.elapsed() > 5 * POLL_INTERVAL) {
                let total = kernel_drops(&socket, local).unwrap_or(drops).max(drops);
                self.lose(total - drops, "socket_overflow", "the socket overflowed; raise net.core.rmem_max");
                (drops, counted_at, drops_possible) = (total, Instant::now(), false);
            }
            if done {
                return Ok(());
            }
        }
    }

    fn commit(&self, batch: &Batch) {
        while !self.status.is_past_deadline() {
            match self.intake.put(batch, &[]) {
                Ok(_) => return,
                Err(ChannelError::TooLarge(limit)) if batch.len() == 1 => {
                    return self.lose(1, "too_large", &limit.to_string());
                }
                Err(ChannelError::TooLarge(_)) => {
                    self.commit(&batch.iter().take(batch.len() / 2).collect());
                    return self.commit(&batch.iter().skip(batch.len() / 2).collect());
                }
                Err(_) => std::thread::sleep(LISTENER_PAUSE),
            }
        }
        self.lose(batch.len(), "channel_full", "the channel had no room before the stop");
    }

    fn lose(&self, count: usize, cause: &'static str, why: &str) {
        if count > 0 {
            self.status.counters.fate(Fate::Lost, cause).add(count as u64);
            self.status.warn(format_args!("dropped {count} events: {why}"));
        }
    }
}

impl Queue {
    /// Returns how many of the events there was room for.
    fn push(&mut self, events: &Batch, batch_limit: usize, max_bytes: usize) -> usize {
        for (kept, event) in events.iter().enumerate() {
            if self.bytes >= max_bytes {
                return kept;
            }
            self.bytes += event.size() + EVENT_OVERHEAD;
            match self.batches.back_mut() {
                Some(last) if last.len() < batch_limit && last.size() < MAX_BATCH_BYTES => last.push(event),
                _ => self.batches.push_back(Batch::from_iter([event])),
            }
        }
        events.len()
    }

    fn pop(&mut self) -> Option<Batch> {
        let batch = self.batches.pop_front()?;
        self.bytes -= batch.size() + batch.len() * EVENT_OVERHEAD;
        Some(batch)
    }
}

fn wait_for_datagram(socket: &UdpSocket) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    match poll(&mut [PollFd::new(socket, PollFlags::IN)], Timespec::try_from(POLL_INTERVAL).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// How many datagrams the kernel has dropped for this socket, where it tells.
fn kernel_drops(socket: &UdpSocket, local: SocketAddr) -> Option<usize> {
    const INODE_COLUMN: usize = 9;
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let table =
        std::fs::read_to_string(if local.is_ipv4() { "/proc/net/udp" } else { "/proc/net/udp6" }).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
