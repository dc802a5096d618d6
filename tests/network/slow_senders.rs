//! Senders that are slow, or stall in the middle of a request, hold up no other.

use std::io::Write;

use crate::requests::{TCP_KINDS, listener, request};

const PATIENT: &str = "max-buffered-bytes = 200000; slow-sender-timeout = 600; idle-timeout = 600";

fn random_text(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| random.u8(b'a'..=b'z')).take(len).collect()
}

#[test]
fn a_request_passes_those_that_stalled_before_it() {
    for kind in TCP_KINDS {
        let (source, mut random) = (listener(kind, PATIENT), fastrand::Rng::with_seed(1));
        let stalled = (0..4).map(|_| {
            let (mut stream, body) = (source.connect(), random_text(&mut random, 150_000));
            let mut sent = request(kind, &body);
            let rest = sent.split_off(100_000);
            stream.write_all(&sent).unwrap();
            (stream, rest, body)
        });
        for (done, (mut stream, rest, body)) in stalled.collect::<Vec<_>>().into_iter().rev().enumerate() {
            stream.write_all(&rest).unwrap();
            assert!(source.wait_for(done + 1)[done].body == body, "{kind}");
        }
        assert_eq!(source.count("EventReadFail"), 0, "{kind}");
    }
}

#[test]
fn requests_that_arrive_in_interleaved_pieces_stay_whole() {
    for (seed, kind) in TCP_KINDS.into_iter().enumerate() {
        let (source, mut random) = (listener(kind, PATIENT), fastrand::Rng::with_seed(seed as u64));
        let mut bodies = [10, 16_380, 16_384, 40_000, 70_000, 140_000, 300_000]
            .map(|len| random_text(&mut random, len))
            .to_vec();
        let mut senders: Vec<_> = bodies.iter().map(|body| (source.connect(), request(kind, body))).collect();
        while senders.iter().any(|(_, unsent)| !unsent.is_empty()) {
            let (stream, unsent) = &mut senders[random.usize(..bodies.len())];
            let piece = random.usize(1..20_000).min(unsent.len());
            stream.write_all(unsent.drain(..piece).as_slice()).unwrap();
        }
        let mut stored: Vec<_> = source.wait_for(bodies.len()).into_iter().map(|event| event.body).collect();
        stored.sort();
        bodies.sort();
        assert!(stored == bodies, "{kind}");
    }
}
