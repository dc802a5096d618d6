//! A listener that stops takes in what has arrived, and counts what it cannot.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use logchute::Batch;
use logchute::api::{ChannelError, Cursor, CursorUpdate, Intake, Receipt};

use crate::support::{Agent, Listener, PATIENCE, connect, free_port, is_listening, wait_until};

/// A stop stores lines for 5 s, and counts the rest for one more. If the machine holds it up for longer,
/// the run proves nothing, and this returns false.
fn stop_with_lines_waiting(kind: &str, settings: &str, stays_full: bool) -> bool {
    const LINES: usize = 5000;
    let mut source = Listener::start(kind, settings);
    let mut stream = source.connect();
    source.set_full(true);
    stream.write_all("<1>a line\n".repeat(LINES).as_bytes()).unwrap();
    source.wait_for_refusal();
    source.set_full(stays_full);
    let began = Instant::now();
    source.source.stop().unwrap();
    let fates = (source.events().len(), source.lost("connection_ended") as usize);
    let (expected, seconds) = if stays_full { ((0, LINES), 6) } else { ((LINES, 0), 5) };
    assert!(fates == expected || began.elapsed().as_secs() >= seconds, "{kind} {settings}: {fates:?}");
    fates == expected
}

#[test]
fn lines_that_wait_in_the_kernel_are_stored_or_counted() {
    let cases = [("syslogtcp", ""), ("netcat", ""), ("netcat", "ack-every-event = false")];
    std::thread::scope(|scope| {
        for ((kind, settings), full) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
            scope.spawn(move || {
                wait_until("a stop has had time for all lines", || {
                    stop_with_lines_waiting(kind, settings, full)
                });
            });
        }
        let mut source = Listener::start("netcatudp", "");
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        source.set_full(true);
        for _ in 0..50 {
            socket.send_to(b"one\ntwo", ("127.0.0.1", source.port)).unwrap();
        }
        source.source.stop().unwrap();
        assert_eq!(source.lost("channel_full"), 100);
    });
}

/// Closes once its source is stopping, and then holds the source up for longer than it counts what comes.
struct ClosesAndStalls {
    port: u16,
    has_closed: AtomicBool,
}

impl Intake for ClosesAndStalls {
    fn put(&self, _: &Batch, _: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        wait_until("the source is stopping", || !is_listening(self.port));
        self.has_closed.store(true, Ordering::SeqCst);
        Err(ChannelError::Closed)
    }

    fn batch_limit(&self) -> usize {
        if self.has_closed.swap(false, Ordering::SeqCst) {
            std::thread::sleep(Duration::from_millis(1010));
        }
        100
    }

    fn start_put(&self, _: &Batch, _: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        unreachable!()
    }

    fn wait(&self, _: &Receipt) -> Result<(), ChannelError> {
        unreachable!()
    }

    fn is_safe(&self, _: &Receipt) -> Result<bool, ChannelError> {
        unreachable!()
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        unreachable!()
    }
}

#[test]
fn lines_that_have_arrived_are_counted_however_long_that_takes() {
    let mut source = Listener::start("syslogtcp", "");
    source.stop();
    let intake = Arc::new(ClosesAndStalls { port: source.port, has_closed: AtomicBool::new(false) });
    wait_until("it listens again", || source.source.start(intake.clone()).is_ok());
    let mut stream = source.connect();
    stream.write_all("<1>a line\n".repeat(3000).as_bytes()).unwrap();
    source.source.stop().unwrap();
    assert_eq!(source.lost("connection_ended"), 3000);
}

#[test]
fn a_sender_that_waits_for_a_place_is_heard_too() {
    let mut source = Listener::start("syslogtcp", "max-connections = 1");
    let mut streams = [(); 3].map(|()| source.connect());
    streams.iter_mut().for_each(|stream| stream.write_all(b"<1>a\n").unwrap());
    source.source.stop().unwrap();
    assert_eq!(source.bodies(), ["<1>a"; 3]);
}

#[test]
fn an_unfinished_message_is_kept_and_the_next_write_fails() {
    let mut source = Listener::start("syslogtcp", "");
    let mut stream = source.connect();
    stream.write_all(b"<1>whole\n<1>unfini").unwrap();
    source.source.stop().unwrap();
    assert_eq!(source.bodies(), ["<1>whole", "<1>unfini"]);
    assert_eq!(source.events()[1].headers.get("flume.syslog.status"), Some("Incomplete"));
    assert!(stream.write_all(b"shed\n").is_err());
}

#[test]
fn datagrams_that_arrived_are_stored_however_many_follow() {
    let mut source = Listener::start("netcatudp", "");
    let (socket, channel) = (UdpSocket::bind("127.0.0.1:0").unwrap(), source.channel.clone());
    socket.connect(("127.0.0.1", source.port)).unwrap();
    let gate = channel.gate.lock();
    for _ in 0..100 {
        socket.send(b"before").unwrap();
    }
    wait_until("a put has begun", || channel.waiting.load(Ordering::SeqCst) == 1);
    std::thread::scope(|scope| {
        scope.spawn(|| source.source.stop().unwrap());
        wait_until("the port refuses", || socket.send(b"after").is_err());
        drop(gate);
    });
    assert_eq!(source.bodies()[..100], ["before"; 100]);
}

fn netcat_agent(dir: &std::path::Path, port: u16, rest: &str) -> Agent {
    let config = format!(
        "a1.sources = r1
        a1.channels = c1
        a1.sources.r1.type = netcat
        a1.sources.r1.bind = 127.0.0.1
        a1.sources.r1.port = {port}
        a1.sources.r1.max-line-length = 9000000
        a1.sources.r1.channels = c1
        a1.channels.c1.type = memory
        {rest}"
    );
    Agent::start(dir, &config).ready()
}

#[test]
fn lines_behind_a_put_that_outwaits_the_agents_stop_are_counted() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let full_for_good = "a1.drainTimeout = 0
        a1.channels.c1.capacity = 1
        a1.channels.c1.transactionCapacity = 1
        a1.channels.c1.keep-alive = 3600";
    let agent = netcat_agent(dir.path(), port, full_for_good);
    let mut stream = connect(port);
    stream.write_all(b"a\nb\nc\n").unwrap();
    stream.read_exact(&mut [0; 3]).unwrap();
    let log = agent.stop();
    assert!(log.contains("ended with 2 events that were not stored"), "{log}");
}

const SLOW_BYTES: usize = 8 << 20;

/// Reads a request of [`SLOW_BYTES`] for longer than the drain timeout, and answers it and the next.
/// It fails if the agent hangs up, and notes the longest time between two reads.
fn serve_slowly(link: &mut TcpStream, mut last_read: Instant, longest_gap: &mut Duration) -> io::Result<()> {
    link.set_read_timeout(Some(PATIENCE))?;
    let mut read = |link: &mut TcpStream, bytes: &mut [u8]| {
        let outcome = link.read_exact(bytes);
        *longest_gap = std::mem::replace(&mut last_read, Instant::now()).elapsed().max(*longest_gap);
        outcome
    };
    for _ in 0..64 {
        read(link, &mut vec![0; SLOW_BYTES / 64])?;
        // This paces the link.
        std::thread::sleep(Duration::from_millis(25));
    }
    for end in [&b"x"[..], b"second"] {
        let mut rest = Vec::new();
        while !rest.ends_with(end) {
            let mut bytes = vec![0; link.peek(&mut [0; 4096])?.max(1)];
            read(link, &mut bytes)?;
            rest.extend(bytes);
        }
        link.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
    }
    Ok(())
}

#[test]
fn the_drain_waits_for_a_request_that_is_slow_and_moves() {
    // If the machine holds up the reader for long, the agent is right to give up. Such a run is repeated.
    wait_until("the link has kept moving", || {
        let (is_drained, longest_gap, log) = drain_over_a_slow_link();
        assert!(is_drained || longest_gap > Duration::from_millis(500), "{log}");
        is_drained
    });
}

/// Whether the agent delivered everything, the longest time in which the link stood still, and the log.
fn drain_over_a_slow_link() -> (bool, Duration, String) {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&server).set_recv_buffer_size(64 << 10).unwrap();
    let sink = format!(
        "a1.drainTimeout = 1
        a1.sinks = k1
        a1.sinks.k1.type = http
        a1.sinks.k1.endpoint = http://{}/
        a1.sinks.k1.channel = c1",
        server.local_addr().unwrap()
    );
    let mut agent = netcat_agent(dir.path(), port, &sink);
    let mut stream = connect(port);
    stream.write_all(&[&vec![b'x'; SLOW_BYTES][..], b"\nsecond\n"].concat()).unwrap();
    stream.read_exact(&mut [0; 6]).unwrap();
    drop(stream);

    let (mut link, _) = server.accept().unwrap();
    link.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
    let (began, mut longest_gap) = (Instant::now(), Duration::ZERO);
    agent.signal(rustix::process::Signal::TERM);
    let is_served = serve_slowly(&mut link, began, &mut longest_gap).is_ok();
    agent.exit_status();
    (is_served && !agent.log().contains("could not be drained"), longest_gap, agent.log())
}
