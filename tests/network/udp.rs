//! The UDP sources.

use std::net::UdpSocket;

use crate::support::{Agent, Listener, free_port, read_output, source_error, wait_until};

fn socket_to(port: u16) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(("127.0.0.1", port)).unwrap();
    socket
}

#[test]
fn each_line_of_a_datagram_is_an_event() {
    let source = Listener::start("netcatudp", "remoteAddress = from");
    let socket = socket_to(source.port);
    socket.send(b"one\r\npoison\ntwo").unwrap();
    let events = source.wait_for(2);
    assert_eq!((source.bodies().concat(), source.lost("too_large")), ("onetwo".to_owned(), 1));
    assert_eq!(events[1].headers.get("from").unwrap(), format!("/{}", socket.local_addr().unwrap()));
}

#[test]
fn a_syslog_datagram_is_one_event_however_long() {
    let (source, trace) =
        (Listener::start("syslogudp", "clientIPHeader = ip"), "app: failed\n\tat line".repeat(3000));
    socket_to(source.port).send(format!("<11>Oct 11 22:14:15 web1 {trace}\n").as_bytes()).unwrap();
    let headers = source.wait_for(1).remove(0).headers;
    assert_eq!(source.bodies(), [trace]);
    assert_eq!(["host", "Severity", "ip"].map(|key| headers.get(key).unwrap()), ["web1", "3", "127.0.0.1"]);
}

#[test]
fn a_full_channel_is_waited_for_and_then_drops_are_counted() {
    let source = Listener::start("netcatudp", "max-buffered-bytes = 1000");
    source.set_full(true);
    socket_to(source.port).send("line\n".repeat(100).as_bytes()).unwrap();
    wait_until("some are dropped", || source.lost("channel_full") > 0);
    source.wait_for_refusal();
    source.set_full(false);
    let kept = 100 - source.lost("channel_full") as usize;
    assert!(kept > 30 && source.wait_for(kept).len() == kept, "{kept}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_kernels_drops_are_counted() {
    use rustix::process::Signal;
    const SENT: usize = 600;
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let config = format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory\n\
         a1.sources.r1.type = netcatudp\na1.sources.r1.bind = 127.0.0.1\na1.sources.r1.port = {port}\n\
         a1.sources.r1.channels = c1\na1.sinks.k1.channel = c1\n\
         a1.sinks.k1.type = file_roll\na1.sinks.k1.sink.directory = out\n"
    );
    let (agent, socket) = (Agent::start(dir.path(), &config).ready(), socket_to(port));
    agent.signal(Signal::STOP);
    let tasks = || std::fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
    let is_stopped = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
    };
    agent.wait_until("it is suspended", || tasks().flatten().all(is_stopped));
    for _ in 0..SENT {
        socket.send(&[b'x'; 30_000]).unwrap();
    }
    agent.signal(Signal::CONT);
    agent.wait_for_log("the socket overflowed");
    let log = agent.log();
    let dropped: usize = log.split("dropped ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    let stored = || read_output(&dir.path().join("out")).len() / 30_001;
    agent.wait_until("the rest is stored", || stored() + dropped >= SENT);
    agent.stop();
    assert_eq!(stored() + dropped, SENT);
}

#[test]
fn tls_is_refused() {
    assert!(source_error("syslogudp", "port = 1; ssl = true").contains("cannot be encrypted"));
}
