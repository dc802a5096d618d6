//! A listener whose own settings stay the same keeps its port and its connections through a reload.

use std::io::Write;
use std::net::{TcpListener, UdpSocket};

use rustix::process::Signal;

use crate::support::{Agent, connect, free_port, named_file_channel, read_output, text};

#[test]
fn no_line_is_lost_through_reloads_beside_a_frozen_peer() {
    let (dir, tcp, udp) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "a1.drainTimeout = 0
        a1.sources = tcp udp
        a1.channels = c1 c2
        a1.sinks = k1 k2
        a1.sources.tcp.type = syslogtcp
        a1.sources.tcp.host = 127.0.0.1
        a1.sources.tcp.port = {tcp}
        a1.sources.tcp.channels = c1 c2
        a1.sources.udp.type = netcatudp
        a1.sources.udp.bind = 127.0.0.1
        a1.sources.udp.port = {udp}
        a1.sources.udp.channels = c1
        a1.sinks.k1.type = file_roll
        a1.sinks.k1.sink.directory = out
        a1.sinks.k1.channel = c1
        a1.sinks.k2.type = http
        a1.sinks.k2.endpoint = http://{}/
        a1.sinks.k2.requestTimeout = 3600000
        a1.sinks.k2.channel = c2
        {}{}\n",
        frozen.local_addr().unwrap(),
        named_file_channel("c1"),
        named_file_channel("c2"),
    );
    let agent = Agent::start_with(dir.path(), &config, |command| _ = command.arg("--no-reload-conf")).ready();
    let (mut stream, socket) = (connect(tcp), UdpSocket::bind("127.0.0.1:0").unwrap());
    let mut sent = Vec::new();
    let mut send = || {
        sent.extend([format!("tcp {}", sent.len()), format!("udp {}", sent.len())]);
        stream.write_all(format!("{}\n", sent[sent.len() - 2]).as_bytes()).unwrap();
        socket.send_to(sent[sent.len() - 1].as_bytes(), ("127.0.0.1", udp)).unwrap();
    };
    send();
    let _never_answered = frozen.accept().unwrap();

    let new_channel_and_route = "a1.channels.c1.capacity = 500000\na1.sources.tcp.channels = c1";
    for (reloads, change) in (1..).zip(["", new_channel_and_route]) {
        agent.rewrite_config(&format!("{config}{change}"));
        agent.signal(Signal::HUP);
        agent.wait_until("it has reloaded", || {
            send();
            agent.log().matches("reloaded flume.conf").count() == reloads
        });
    }
    send();

    let output = || text(read_output(&dir.path().join("out")));
    agent.wait_until("all has arrived", || output().lines().count() >= sent.len());
    let mut delivered: Vec<String> = output().lines().map(str::to_owned).collect();
    delivered.sort();
    sent.sort();
    assert_eq!(delivered, sent);
    assert_eq!(agent.log().matches("listens on").count(), 2, "{}", agent.log());
}
