//! The `http` sink with several requests in flight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment};
use logchute::channel::memory::{MemoryChannel, Options};
use logchute::flow::{DeadLetters, Link, SinkDriver};

use crate::support::{Sender, batch, sink_error};

#[test]
fn requests_overlap_and_each_gets_its_own_answer() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // It answers none until it has three, and then the last first, each with the status that is its body.
    std::thread::spawn(move || {
        let streams: Vec<_> =
            listener.incoming().take(3).map(|stream| BufReader::new(stream.unwrap())).collect();
        for mut stream in streams.into_iter().rev() {
            (&mut stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let status = std::io::read_to_string((&mut stream).take(3)).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    let [channel, dead] = [(); 2].map(|()| Arc::new(MemoryChannel::new(Options::default())));
    channel.put_batch(&batch(["200", "400", "201", ""]), "", &[]).unwrap();
    let settings = format!("endpoint = http://{address}/; requestTimeout = 60000; maxInFlight = 3");
    let kept = Arc::clone(&dead);
    let mut driver =
        SinkDriver::new(&Environment::new("k1"), Sender::new("http", &settings).0, Link::new("c1", channel))
            .with_dead_letters(DeadLetters::new("memory", move || Ok(kept.clone())));
    assert_eq!(driver.step(Duration::ZERO).unwrap(), 4);
    let mut take = dead.start_take();
    assert_eq!(take.fill(9, usize::MAX, Duration::ZERO).unwrap(), 1);
    assert_eq!(take.events().get(0).unwrap().body, b"400");
}

#[test]
fn their_number_is_bounded() {
    assert!(sink_error("http", "endpoint = http://127.0.0.1:1/; maxInFlight = 65").contains("at most 64"));
}
