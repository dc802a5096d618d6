//! One sender that passes a limit is refused, and the others go on.

use std::io::{Read, Write};
use std::net::TcpStream;

use logchute::Event;
use logchute::api::{ComponentError, Environment};

use crate::support::{Listener, batch, event_driven_source, read_to_end, source_error, text, wait_until};

fn say_ok(stream: &mut TcpStream, line: &[u8]) {
    let mut answer = [0; 3];
    stream.write_all(line).and_then(|()| stream.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"OK\n");
}

#[test]
fn a_silent_connection_is_closed() {
    let cases = [
        ("avro", "", ""),
        ("http", "POST / HT", ""),
        ("http", "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n[", "HTTP/1.1 408"),
        ("netcat", "half a li", "FAILED: it was silent for 1 s"),
    ];
    std::thread::scope(|scope| {
        for (kind, sent, answer) in cases {
            scope.spawn(move || {
                let source = Listener::start(kind, "idle-timeout = 1");
                // On a busy machine the time can run out before the first byte is sent. That gets no answer.
                wait_until("a connection has fallen silent after its bytes", || {
                    let mut stream = source.connect();
                    let is_sent = stream.write_all(sent.as_bytes()).is_ok();
                    let answered = text(read_to_end(&mut stream));
                    assert!(answered.starts_with(answer) || answered.is_empty(), "{kind}: {answered}");
                    is_sent && answered.starts_with(answer)
                });
                assert_eq!(source.events(), []);
            });
        }
    });
}

#[test]
fn without_overflow_space_a_slow_sender_cannot_keep_the_shared_memory() {
    let source =
        Listener::start("netcat", "max-buffered-bytes = 1; max-overflow-bytes = 0; slow-sender-timeout = 0");
    let line = [vec![b'x'; 40_000], b"\n".to_vec()].concat();
    let (mut slow, mut small) = (source.connect(), source.connect());
    slow.write_all(&line[..40_000]).unwrap();
    say_ok(&mut small, b"small lines never wait\n");
    // Until the source has read the slow sender's bytes, the others find the memory free.
    wait_until("the slow sender is cut off", || {
        source.exchange(&line);
        source.count("EventReadFail") > 0
    });
    wait_until("large lines flow again", || source.exchange(&line) == b"OK\n");
    assert!(text(read_to_end(&mut slow)).contains("`slow-sender-timeout`"));
}

#[test]
fn large_requests_all_finish_within_a_small_budget() {
    for overflow in ["", "max-overflow-bytes = 700000", "overflow-directory = /dev/null"] {
        let settings = format!("max-buffered-bytes = 100000; slow-sender-timeout = 120; {overflow}");
        let source = Listener::start("avro", &settings);
        std::thread::scope(|scope| {
            for (byte, mut client) in (0..12).map(|byte| (byte, source.client(""))) {
                scope.spawn(move || {
                    (0..3).for_each(|_| client.append(&Event::new(vec![byte; 500_000])).unwrap())
                });
            }
        });
        let mut bodies: Vec<_> = source.events().into_iter().map(|event| event.body).collect();
        bodies.sort();
        assert!(bodies.into_iter().eq((0..36).map(|n| vec![n / 3; 500_000])), "{overflow}");
    }
}

#[test]
fn what_inflates_past_the_limit_is_refused() {
    let source = Listener::start("avro", "compression-type = deflate");
    let mut client = source.client("compression-type = deflate; compression-level = 1");
    let swollen = Event::new("x").with_header("k", &"0".repeat(1 << 20));
    assert!(client.append(&swollen).unwrap_err().to_string().contains("bytes in an event's headers"));
    client.append(&Event::new("next")).unwrap();
    assert_eq!(source.bodies(), ["next"]);
}

#[test]
fn a_sender_of_something_else_is_closed_and_counted() {
    for kind in ["avro", "thrift"] {
        let source = Listener::start(kind, "");
        let strangers =
            [b"GET / HTTP/1.1\r\nHost: example\r\nAccept: */*\r\n\r\n".as_slice(), &[0; 64], &[0xff; 64]];
        for bytes in strangers {
            let mut stream = source.connect();
            stream.write_all(bytes).unwrap();
            assert_eq!(read_to_end(&mut stream), b"");
        }
        assert_eq!(source.exchange(b""), b"");
        assert_eq!(source.count("EventReadFail"), 3);
    }
}

#[test]
fn the_ip_filter_decides_who_may_send() {
    for (rules, allowed) in
        [("allow:name:localhost,deny:ip:*", true), ("allow:ip:192.0.2.*,deny:ip:127.0.0.0/8", false)]
    {
        let source = Listener::start("avro", &format!("ipFilter = true; ipFilterRules = {rules}"));
        assert_eq!(source.client("").append_batch(&batch(["x"])).is_ok(), allowed);
        assert_eq!(
            (source.events().len(), source.count("ConnectionRefusedCount")),
            (allowed.into(), (!allowed).into())
        );
    }
    assert!(source_error("avro", "bind = localhost; port = 1; ipFilter = true").contains("ipFilterRules"));
}

#[test]
fn a_port_in_use_is_a_mistake_of_the_setup() {
    for kind in ["avro", "syslogudp"] {
        let first = Listener::start(kind, "");
        let settings = format!("bind = 127.0.0.1; port = {}", first.port);
        let mut second = event_driven_source(kind, &settings, &Environment::new("r2"));
        let error = second.start(first.channel.clone()).unwrap_err();
        assert!(
            matches!(error, ComponentError::Setup(_)) && error.to_string().contains("stop the program"),
            "{error}"
        );
    }
}
