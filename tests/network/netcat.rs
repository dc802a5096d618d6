//! The `netcat` source.

use std::io::{Read, Write};
use std::net::Shutdown;

use crate::support::{BATCH_LIMIT, Listener, count_from_env, read_to_end, text, wait_until};

#[test]
fn each_line_is_an_event_and_gets_an_ok() {
    let source = Listener::start("netcat", "");
    let long = "é".repeat(100_000);
    let answers =
        source.exchange(&[b"\xef\xbb\xbfone\r\n\n\xff\x00raw\n", long.as_bytes(), b"\nlast"].concat());
    assert_eq!(text(answers), "OK\n".repeat(5));
    let bodies: Vec<Vec<u8>> = source.events().into_iter().map(|event| event.body).collect();
    assert_eq!(bodies, [b"one".as_slice(), b"", b"\xff\x00raw", long.as_bytes(), b"last"]);
}

#[test]
fn answers_can_be_switched_off() {
    let source = Listener::start("netcat", "ack-every-event = false");
    let lines: Vec<String> = (0..5000).map(|n| format!("line {n}")).collect();
    assert_eq!(source.exchange(lines.join("\n").as_bytes()), b"");
    assert_eq!(source.bodies(), lines);
    assert!(source.put_sizes().iter().all(|size| *size <= BATCH_LIMIT));
}

#[test]
fn other_encodings_become_utf8() {
    let source = Listener::start("netcat", "encoding = ISO-8859-1");
    source.exchange(b"Z\xfcrich\n");
    assert_eq!(source.bodies(), ["Zürich"]);

    let source = Listener::start("netcat", "encoding = UTF-16LE");
    assert_eq!(source.exchange(b"\x0a\x01a\0\n\0"), b"O\0K\0\n\0");
    assert_eq!(source.bodies(), ["Ċa"]);
}

#[test]
fn a_line_that_cannot_be_stored_ends_the_connection_with_the_reason() {
    let source = Listener::start("netcat", "max-line-length = 6");
    let answers = text(source.exchange("éééééé\n1234567\nnever\n".as_bytes()));
    assert_eq!(answers, "OK\nFAILED: a line has more than 6 characters (`max-line-length`)\n");
    assert!(text(source.exchange(&[b'x'; 100_000])).starts_with("FAILED: a line has more"));
    assert!(text(source.exchange(b"a\nb\npoison\nc\n")).starts_with("OK\nOK\nFAILED: bytes of poison"));
    assert_eq!(source.bodies(), ["éééééé", "a", "b"]);
}

#[test]
fn the_lines_behind_a_refused_one_are_counted() {
    let source = Listener::start("netcat", "max-line-length = 6");
    source.exchange(b"a\n1234567\nb\nc\n");
    wait_until("they are counted", || source.lost("connection_ended") > 0);
    assert_eq!((source.bodies().concat(), source.lost("connection_ended")), ("a".to_owned(), 3));
}

#[test]
fn without_answers_a_line_that_is_too_long_costs_no_other() {
    let source = Listener::start("netcat", "max-line-length = 6; ack-every-event = false");
    source.exchange(format!("a\n1234567\nb\n{}\nc\n", "x".repeat(100_000)).as_bytes());
    assert_eq!((source.bodies().concat(), source.lost("unreadable")), ("abc".to_owned(), 2));
}

/// `LOGCHUTE_UNREAD_ANSWERS=3000000` is more than any default socket buffer holds.
#[test]
fn a_sender_that_does_not_read_its_answers_is_not_held_back() {
    let lines = count_from_env("LOGCHUTE_UNREAD_ANSWERS", 100_000);
    let source = Listener::start("netcat", "");
    let mut stream = source.connect();
    stream.write_all(&b"\n".repeat(lines)).unwrap();
    source.wait_for(lines);
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(read_to_end(&mut stream) == b"OK\n".repeat(lines));
}

#[test]
fn a_full_channel_holds_the_sender_back_and_loses_nothing() {
    let source = Listener::start("netcat", "");
    source.set_full(true);
    let mut stream = source.connect();
    stream.write_all(b"a\nb\n").unwrap();
    source.wait_for_refusal();
    stream.set_nonblocking(true).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    stream.set_nonblocking(false).unwrap();
    source.set_full(false);
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(text(read_to_end(&mut stream)), "OK\nOK\n");
    assert_eq!(source.bodies(), ["a", "b"]);
}

#[test]
fn a_sender_that_closes_without_reading_is_stored() {
    let source = Listener::start("netcat", "");
    let gate = source.channel.gate.lock();
    source.connect().write_all("line\n".repeat(2000).as_bytes()).unwrap();
    drop(gate);
    assert_eq!(source.wait_for(2000).len(), 2000);
}

#[test]
fn random_bytes_cause_no_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let bytes: Vec<u8> = (0..random.usize(..60))
            .map(|_| random.choice(*b"\n\r\0\0a\xff\xfe\xef\xbb\xbf\x81\x02").unwrap())
            .collect();
        logchute::internals::fuzz_netcat(&[&[random.u8(..)], &bytes[..]].concat());
    }
}
