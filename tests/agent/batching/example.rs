//! `examples/batching_sink.rs` in an agent, against a server that speaks its protocol.

use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc;

use logchute::FileChannel;
use logchute::agent::{Agent, Registry};

use super::numbered;
use crate::kit::{component, parse};
use crate::support::{batch, bodies, take_all, wait_until};

#[allow(dead_code, reason = "its `main` is not run")]
#[path = "../../../examples/batching_sink.rs"]
mod batching_sink;

#[test]
fn the_example_is_short_and_delivers_all_but_the_bad_lines() {
    assert!(include_str!("../../../examples/batching_sink.rs").lines().count() < 100);
    let (listener, (store, stored)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let (address, dir) = (listener.local_addr().unwrap(), tempfile::tempdir().unwrap());
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut stream = stream.unwrap();
            let lines = std::io::read_to_string(&stream).unwrap();
            let answer = match lines.lines().count() {
                _ if number == 0 => "BUSY",
                31.. => "TOO LARGE",
                _ if lines.contains("bad") => "INVALID word",
                _ => store.send(lines).map(|()| "OK").unwrap(),
            };
            writeln!(stream, "{answer}").unwrap();
        }
    });
    let flow = format!(
        "sources = r1\nchannels = c1\nsinks = k1\nsources.r1.type = embedded\nsources.r1.channels = c1
        channels.c1.type = memory\nchannels.c1.capacity = 1000\nsinks.k1.type = tcp_lines\nsinks.k1.channel = c1
        sinks.k1.address = {address}\nsinks.k1.linger = 20\nsinks.k1.maxBackoffSleep = 10
        sinks.k1.deadLetterDir = {}",
        dir.path().display()
    );
    let agent =
        Agent::start(Registry::default().with_sink(batching_sink::TCP_LINES), parse(&flow), "a1").unwrap();
    let bad = vec!["two\nlines".to_owned(), "bad".to_owned()];
    agent.put("r1", &batch([numbered(0..40), bad.clone(), numbered(40..90)].concat())).unwrap();
    wait_until("the channel is empty", || component(&agent, "c1").stats.unwrap().events == 0);
    agent.stop();
    assert_eq!(Vec::from_iter(String::from_iter(stored.try_iter()).lines()), numbered(0..90));
    assert_eq!(bodies(&take_all(&FileChannel::open(dir.path()).unwrap())), bad);
}
