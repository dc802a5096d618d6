//! The `http` sink.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use logchute::Event;

use crate::harness::{Listener, Sender, batch, sink_error};

/// Answers each request with the status that its body names, and reports the request's head.
fn server() -> (u16, mpsc::Receiver<String>) {
    let (listener, (report, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, mut head, mut status) = (BufReader::new(stream.unwrap()), String::new(), [0; 3]);
            while !head.ends_with("\r\n\r\n") {
                assert!(stream.read_line(&mut head).unwrap() > 0);
            }
            stream.read_exact(&mut status).unwrap();
            report.send(head).unwrap();
            let rest = b" X\r\nLocation: /moved\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
            stream.get_mut().write_all(&[b"HTTP/1.1 ".as_slice(), &status, rest].concat()).unwrap();
        }
    });
    (port, heads)
}

fn sink(port: u16, settings: &str) -> Sender {
    Sender::new(
        "http",
        &format!(
            "endpoint = http://127.0.0.1:{port}/in?k=v; connectTimeout = 120000; requestTimeout = 120000; {settings}"
        ),
    )
}

fn fate(sink: &mut Sender, status: &str) -> &'static str {
    match sink.send(&batch([status])) {
        Ok(rejected) if rejected.is_empty() => "delivered",
        Ok(_) => "dead",
        Err(_) => "again",
    }
}

#[test]
fn each_body_is_posted() {
    let source = Listener::start("http", "handler = org.apache.flume.sink.solr.morphline.BlobHandler");
    let bodies = [b"one".to_vec(), Vec::new(), vec![0xff; 600_000]];
    assert_eq!(sink(source.port, "contentTypeHeader = a/b").send(&batch(&bodies)).unwrap(), []);
    assert_eq!(
        source.events(),
        bodies.map(|body| Event::new(body).with_header("k", "v").with_header("Content-Type", "a/b"))
    );
}

#[test]
fn only_a_fault_of_the_event_dead_letters_it() {
    let (port, heads) = server();
    let fates = [
        ("delivered", "200 204"),
        ("dead", "400 413 422"),
        ("again", "301 302 307 401 404 408 415 429 500 503"),
    ];
    for (expected, statuses) in fates {
        statuses
            .split(' ')
            .for_each(|status| assert_eq!(fate(&mut sink(port, ""), status), expected, "{status}"));
    }
    assert!(heads.try_iter().all(|head| head.starts_with("POST /in?k=v ")));
}

#[test]
fn the_rollback_keys_decide() {
    let (port, _heads) = server();
    let mut chosen =
        sink(port, "defaultRollback = true; rollback.4XX = false; rollback.429 = true; rollback.202 = true");
    let fates = ["200", "202", "404", "429", "500"].map(|status| fate(&mut chosen, status));
    assert_eq!(fates, ["delivered", "again", "dead", "again", "again"]);
    assert_eq!(fate(&mut sink(port, "defaultRollback = true"), "400"), "again");
}

#[test]
fn a_body_too_large_for_the_server_is_dead_lettered() {
    let source = Listener::start("http", "handler = blob; handler.maxBlobLength = 10");
    let rejected = sink(source.port, "").send(&batch([vec![b'x'; 8 << 20], b"next".to_vec()])).unwrap();
    assert!(matches!(&rejected[..], [(0, reason)] if reason.contains("413")), "{rejected:?}");
    assert_eq!(source.bodies(), ["next"]);
}

#[test]
fn credentials_are_sent_and_never_shown() {
    let (port, heads) = server();
    let mut sink = Sender::new(
        "http",
        &format!("endpoint = http://me:p%40ss+&=@127.0.0.1:{port}/?token=hidden; requestTimeout = 120000"),
    );
    assert_eq!(
        sink.outage(&batch(["503"])),
        format!("http://127.0.0.1:{port} answered 503 Service Unavailable")
    );
    assert!(heads.recv().unwrap().contains("authorization: Basic bWU6cEBzcysmPQ==\r\n"));
    assert!(!sink_error("http", "endpoint = ftp://me:hidden@localhost/").contains("hidden"));
}

#[test]
fn a_silent_server_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(
        sink(silent.local_addr().unwrap().port(), "requestTimeout = 50")
            .outage(&batch(["x"]))
            .contains("timeout")
    );
}
