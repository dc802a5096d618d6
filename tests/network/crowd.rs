//! A thousand senders are each in the middle of a request to a real agent, 400 MB in all.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Agent, agent_config, connect, free_port};

const SENDERS: usize = 1000;
const BODY_BYTES: usize = 400_000;
const MAX_RESIDENT_KIB: usize = 250_000;

/// Sends `request` on every connection, its last byte last, and expects `answer` on each.
fn serve_a_crowd(settings: &str, request: &[u8], answer: &[u8]) {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let patience = "a1.sources.r1.slow-sender-timeout = 600\na1.sources.r1.idle-timeout = 600";
    let config = agent_config(port, &[], &format!("a1.sinks.k0.type = null\n{patience}\n{settings}"));
    let agent = Agent::start(dir.path(), &config).ready();

    let mut senders: Vec<(TcpStream, &[u8])> = (0..SENDERS).map(|_| (connect(port), request)).collect();
    senders.iter().for_each(|(stream, _)| stream.set_nonblocking(true).unwrap());
    let mut send_all_but = |held_back: usize| {
        for (stream, unsent) in senders.iter_mut().filter(|(_, unsent)| unsent.len() > held_back) {
            match stream.write(&unsent[..unsent.len() - held_back]) {
                Ok(count) => *unsent = &unsent[count..],
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
        }
        senders.iter().all(|(_, unsent)| unsent.is_empty())
    };
    for _ in 0..3 {
        send_all_but(1);
    }
    agent.wait_until("all is sent", || send_all_but(0));
    for (stream, _) in &mut senders {
        let mut answered = vec![0; answer.len()];
        stream.set_nonblocking(false).and_then(|()| stream.read_exact(&mut answered)).unwrap();
        assert_eq!(answered, answer);
    }

    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("peak resident memory: {peak} KiB");
    assert!(peak.parse::<usize>().unwrap() < MAX_RESIDENT_KIB);
    agent.stop();
}

#[test]
fn a_thousand_http_senders_are_served_in_bounded_memory() {
    let head = format!("POST / HTTP/1.1\r\nContent-Length: {BODY_BYTES}\r\n\r\n");
    let settings = "a1.sources.r1.type = http\na1.sources.r1.handler = blob\n\
                    a1.channels.c0.type = memory\na1.channels.c0.keep-alive = 600";
    serve_a_crowd(settings, &[head.into_bytes(), vec![b'x'; BODY_BYTES]].concat(), b"HTTP/1.1 200");
}

#[test]
fn a_thousand_avro_senders_are_served_in_bounded_memory() {
    const BODY_LENGTH: [u8; 3] = [0x80, 0xea, 0x30];
    let hash = 0x86aadae2_c45474c0_fe93ffd0_f2350a65_u128.to_be_bytes();
    let frame = |message: &[u8]| {
        [[1, 1, message.len() as u32].map(u32::to_be_bytes).as_flattened(), message].concat()
    };
    let handshake = [&hash[..], &[0], &hash, &[0]].concat();
    let call = [&handshake[..], b"\x00\x0cappend\x00", &BODY_LENGTH, &vec![b'x'; BODY_BYTES]].concat();
    serve_a_crowd("", &frame(&call), &frame(&[0; 7]));
}
