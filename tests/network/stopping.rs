//! A listener that stops takes in what has arrived, and counts what it cannot.

use std::io::Write;
use std::net::UdpSocket;
use std::sync::atomic::Ordering;

use crate::harness::Listener;
use crate::support::wait_until;

#[test]
fn lines_that_wait_in_the_kernel_are_stored_or_counted() {
    const LINES: usize = 5000;
    let cases = [("syslogtcp", ""), ("netcat", ""), ("netcat", "ack-every-event = false")];
    std::thread::scope(|scope| {
        for ((kind, settings), full) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
            scope.spawn(move || {
                let mut source = Listener::start(kind, settings);
                let mut stream = source.connect();
                source.set_full(true);
                stream.write_all("<1>a line\n".repeat(LINES).as_bytes()).unwrap();
                source.wait_for_refusal();
                source.set_full(full);
                source.source.stop().unwrap();
                let fates = (source.events().len(), source.lost("connection_ended") as usize);
                assert_eq!(fates, if full { (0, LINES) } else { (LINES, 0) }, "{kind} {settings}");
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
