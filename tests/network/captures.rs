//! Connections between Flume 1.11.0's clients and sources, replayed against ours.

use std::io::Write;
use std::path::Path;

use base64::Engine;
use logchute::Event;

use crate::support::{Listener, read_to_end};

fn capture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/network/wire").join(name)).unwrap()
}

fn captured_events(name: &str) -> Vec<Event> {
    let lines = capture(&format!("{name}.events.jsonl"));
    let events = serde_json::Deserializer::from_slice(&lines).into_iter::<serde_json::Value>();
    let event = |json: serde_json::Value| Event {
        headers: json["headers"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (key, value.as_str().unwrap()))
            .collect(),
        body: base64::prelude::BASE64_STANDARD.decode(json["body_base64"].as_str().unwrap()).unwrap(),
    };
    events.map(|json| event(json.unwrap())).collect()
}

/// Each Avro frame's serial number, message and raw bytes.
fn avro_frames(mut bytes: &[u8]) -> Vec<(usize, Vec<u8>, &[u8])> {
    let word =
        |bytes: &mut &[u8]| u32::from_be_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()) as usize;
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (start, serial, mut message) = (bytes, word(&mut bytes), Vec::new());
        for _ in 0..word(&mut bytes) {
            let len = word(&mut bytes);
            message.extend(bytes.split_off(..len).unwrap());
        }
        frames.push((serial, message, &start[..start.len() - bytes.len()]));
    }
    frames
}

fn avro_messages(bytes: &[u8]) -> Vec<(usize, Vec<u8>)> {
    avro_frames(bytes).into_iter().map(|(serial, message, _)| (serial, message)).collect()
}

fn inflate(bytes: &[u8]) -> Vec<u8> {
    let mut inflated = Vec::with_capacity(1 << 20);
    flate2::Decompress::new(true)
        .decompress_vec(bytes, &mut inflated, flate2::FlushDecompress::Sync)
        .unwrap();
    inflated
}

#[test]
fn avro_gets_flumes_answers() {
    let source = Listener::start("avro", "");
    let answers = source.exchange(&capture("avro-plain.c2s.bin"));
    assert_eq!(avro_messages(&answers), avro_messages(&capture("avro-plain.s2c.bin")));
    assert_eq!(source.events(), captured_events("avro-plain"));
    assert_eq!((source.count("AppendAcceptedCount"), source.count("AppendBatchAcceptedCount")), (2, 2));
}

#[test]
fn deflated_avro_gets_flumes_answers() {
    let source = Listener::start("avro", "compression-type = deflate");
    let answers = inflate(&source.exchange(&capture("avro-deflate.c2s.bin")));
    assert_eq!(avro_messages(&answers), avro_messages(&inflate(&capture("avro-deflate.s2c.bin"))));
    assert_eq!(source.events(), captured_events("avro-deflate"));
}

#[test]
fn thrift_gets_flumes_answers() {
    for name in ["thrift-compact", "thrift-binary"] {
        let source = Listener::start("thrift", "");
        assert_eq!(
            source.exchange(&capture(&format!("{name}.c2s.bin"))),
            capture(&format!("{name}.s2c.bin"))
        );
        assert_eq!(source.events(), captured_events(name));
    }
}

#[test]
fn a_full_channel_is_answered_failed() {
    let (source, calls) = (Listener::start("avro", ""), capture("avro-channel-full.c2s.bin"));
    let mut stream = source.connect();
    for (index, (_, _, call)) in avro_frames(&calls).into_iter().enumerate() {
        if index == 2 {
            source.wait_for(4);
            source.set_full(true);
        }
        stream.write_all(call).unwrap();
    }
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(
        avro_messages(&read_to_end(&mut stream)),
        avro_messages(&capture("avro-channel-full.s2c.bin"))
    );
    assert_eq!(source.events(), captured_events("avro-channel-full"));
}

#[test]
fn a_client_with_an_unknown_hash_is_asked_for_its_protocol() {
    let source = Listener::start("avro", "");
    let ours = avro_messages(&source.exchange(&capture("avro-unknown-hash.c2s.bin")));
    let flumes = avro_messages(&capture("avro-unknown-hash.s2c.bin"));
    // The protocol's text between these differs in a comment.
    let ends = |message: &[u8]| (message[..2].to_vec(), message[message.len() - 18..].to_vec());
    assert_eq!(ends(&ours[0].1), ends(&flumes[0].1));
    assert_eq!(ours[1..], flumes[1..]);
    assert_eq!(source.events(), captured_events("avro-unknown-hash"));
}

#[test]
fn calls_may_arrive_in_any_pieces() {
    let mut random = fastrand::Rng::with_seed(5);
    for (kind, settings, name) in [
        ("avro", "", "avro-plain"),
        ("avro", "compression-type = deflate", "avro-deflate"),
        ("thrift", "", "thrift-compact"),
    ] {
        let (source, calls) = (Listener::start(kind, settings), capture(&format!("{name}.c2s.bin")));
        let (mut stream, mut rest) = (source.connect(), &calls[..]);
        while !rest.is_empty() {
            stream.write_all(rest.split_off(..random.usize(1..40).min(rest.len())).unwrap()).unwrap();
        }
        assert_eq!(source.wait_for(105), captured_events(name));
    }
}

#[test]
fn a_cut_call_stores_nothing() {
    for (kind, name, first_call) in [("avro", "avro-plain", 126), ("thrift", "thrift-binary", 122)] {
        let (source, calls) = (Listener::start(kind, ""), capture(&format!("{name}.c2s.bin")));
        for len in 1..first_call {
            assert_eq!(source.exchange(&calls[..len]), b"");
        }
        assert_eq!((source.events().len(), source.count("EventReadFail")), (0, first_call as u64 - 1));
        source.exchange(&calls[..first_call]);
        assert_eq!(source.events().len(), 1);
    }
}

#[test]
fn damaged_messages_are_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(11);
    let avro = avro_messages(&capture("avro-unknown-hash.c2s.bin")).into_iter().map(|(_, message)| message);
    let thrift =
        ["thrift-compact.c2s.bin", "thrift-binary.c2s.bin"].map(|name| capture(name)[4..130].to_vec());
    for message in avro.chain(thrift) {
        for _ in 0..500 {
            let mut damaged = message.clone();
            damaged[random.usize(..message.len())] = random.u8(..);
            logchute::internals::fuzz_rpc(&damaged);
        }
    }
}
