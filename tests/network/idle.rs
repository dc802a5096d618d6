//! Idle connections make room for new senders.

use std::io::Write;

use crate::requests::{TCP_KINDS, listener, request};
use crate::support::{
    Listener, Monitored, agent_config, connect, free_port, read_output, read_to_end, wait_until,
};

#[test]
fn a_new_sender_takes_the_place_of_an_idle_one() {
    let crowded = TCP_KINDS.map(|kind| {
        let source = listener(kind, "max-connections = 2; idle-timeout = 600");
        let mut streams = [(); 4].map(|()| source.connect());
        streams[3].write_all(&request(kind, b"new")).unwrap();
        (source, streams)
    });
    for (source, _streams) in &crowded {
        assert_eq!(source.wait_for(1)[0].body, b"new");
    }
}

#[test]
fn a_sender_that_lost_its_place_cannot_write_a_line_into_the_void() {
    let source = Listener::start("syslogtcp", "max-connections = 1");
    let mut old = source.connect();
    old.write_all(b"<1>old\n").unwrap();
    source.wait_for(1);
    source.connect().write_all(b"<1>new\n").unwrap();
    source.wait_for(2);
    assert_eq!(read_to_end(&mut old), b"");
    assert!(old.write_all(b"<1>unheard\n").is_err());
    assert_eq!(source.bodies(), ["<1>old", "<1>new"]);
}

#[test]
fn a_connection_that_never_sent_a_byte_goes_before_one_that_did() {
    let source = Listener::start("syslogtcp", "max-connections = 2");
    let mut sender = source.connect();
    sender.write_all(b"<1>a\n").unwrap();
    source.wait_for(1);
    let _mute = source.connect();
    source.connect().write_all(b"<1>b\n").unwrap();
    source.wait_for(2);
    sender.write_all(b"<1>c\n").unwrap();
    assert_eq!(source.wait_for(3)[2].body, b"<1>c");
}

#[test]
fn a_new_sender_waits_while_none_is_idle_and_that_is_a_stall() {
    let source = Listener::start("syslogtcp", "max-connections = 1");
    let mut held_back = source.connect();
    source.set_full(true);
    held_back.write_all(b"<1>a\n").unwrap();
    source.wait_for_refusal();
    source.connect().write_all(b"<1>b\n").unwrap();
    wait_until("it reports a stall", || source.stalls.oldest().is_some());
    source.set_full(false);
    drop(held_back);
    source.wait_for(2);
    assert_eq!((source.bodies().concat(), source.stalls.oldest().is_none()), ("<1>a<1>b".into(), true));
}

#[test]
#[cfg(target_os = "linux")]
fn idle_connections_leave_descriptors_for_senders_channels_and_monitoring() {
    let (dir, [first, second]) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| free_port()));
    let sources = format!(
        "a1.sources = r1 r2\na1.sources.r1.type = netcat\na1.sources.r2.type = syslogtcp\n\
         a1.sources.r2.host = 127.0.0.1\na1.sources.r2.port = {second}\na1.sources.r2.channels = c0"
    );
    let running = Monitored::start(dir.path(), &agent_config(first, &[], &sources));
    running.agent.limit_open_files(256);

    let _idle: Vec<_> = [first, second, running.port].repeat(90).into_iter().map(connect).collect();
    let mut senders = [first, second].map(connect);
    senders.iter_mut().for_each(|sender| sender.write_all(b"line\n").unwrap());
    assert!(running.is_healthy());
    running
        .agent
        .wait_until("both lines are delivered", || read_output(&dir.path().join("out")) == b"line\nline\n");
    let log = running.agent.stop();
    assert!(!log.contains("Too many open files"), "{log}");
}
