//! The same bytes go to Flume's source and to ours, and must make the same events.

use std::io::Write;
use std::net::UdpSocket;

use logchute::Event;

use crate::peers::Flume;
use crate::support::{Listener, command, connect, succeed_with_input, wait_for_port, wait_until};

const SYSLOG: &[&str] = &[
    "<34>Oct 11 22:14:15 old-1 su: 'su root' failed on /dev/pts/8\n",
    "<13>Feb  5 17:32:18 old-2 app[7]: Zürich\n",
    "<165>1 2003-10-11T22:14:15.003Z mymachine.example.com evntslog - ID47 [id a=\"1\"] text\n",
    "<165>1 2003-08-24T05:14:15-07:00 192.0.2.1 myproc 8710 - - offset\n",
    "<0>2012-04-13T11:11:11-08:00 ubuntu-11.example.com no version\n",
];
const CHAINED_HOSTS: &[&str] = &[
    "<78>1 2005-11-19T12:01:01Z node7/node7 crond[15]: job done\n",
    "<78>1 2005-11-19T12:01:01Z su: no host\n",
];
const LINES: &[&str] = &["one\n", " two, with spaces \n", "Zürich 東京\n"];
const JSON: &[&str] = &[
    r#"[{"headers": {"n": 1.50, "ok": true, "k\u00e9": "\ud83d\ude42"}, "body": "a\nb"}]"#,
    r#"[{"headers": {}, "body": 7}]"#,
    "[{headers: {host: web1}, 'body': 'Zürich'}]",
];

fn send(kind: &str, socket: &UdpSocket, port: u16, message: &str) {
    match kind {
        "syslogudp" | "netcatudp" => {
            socket.send_to(message.as_bytes(), ("127.0.0.1", port)).unwrap();
        }
        "http" => {
            let curl = "curl -fsS --noproxy * --data-binary @- -H Content-Type:application/json";
            succeed_with_input(&mut command(&format!("{curl} 127.0.0.1:{port}/?app=a+b")), message);
        }
        _ => connect(port).write_all(message.as_bytes()).unwrap(),
    }
}

/// Flume says nothing once a UDP source listens, but the port is then taken.
fn wait_for_source(kind: &str, port: u16) {
    if !kind.ends_with("udp") {
        return wait_for_port(port);
    }
    let listed =
        |table| std::fs::read_to_string(table).is_ok_and(|rows| rows.contains(&format!(":{port:04X} ")));
    wait_until("the port is taken", || ["/proc/net/udp", "/proc/net/udp6"].into_iter().any(listed));
}

/// The hosts `old-*` send no year. Flume's multiport source makes that 2001, and the others guess.
fn without_guessed_date(event: Event) -> Event {
    if !event.headers.get("host").is_some_and(|host| host.starts_with("old-")) {
        return event;
    }
    let millis: u64 = event.headers.get("timestamp").unwrap().parse().unwrap();
    event.with_header("timestamp", &(millis % 86_400_000).to_string())
}

#[test]
fn the_sources_make_flumes_events() {
    let cases = [
        ("syslogtcp", "clientIPHeader = ip", SYSLOG),
        ("syslogtcp", "keepFields = all", SYSLOG),
        ("syslogtcp", "keepFields = timestamp hostname", SYSLOG),
        ("syslogudp", "", SYSLOG),
        ("multiport_syslogtcp", "", SYSLOG),
        ("multiport_syslogtcp", "keepFields = all", SYSLOG),
        ("multiport_syslogtcp", "", CHAINED_HOSTS),
        ("netcat", "", LINES),
        ("netcatudp", "remoteAddress = from", LINES),
        ("http", "", JSON),
        (
            "http",
            "handler = org.apache.flume.source.http.BLOBHandler; handler.mandatoryParameters = app",
            LINES,
        ),
    ];
    let mut flume = Flume::default();
    let pairs = cases.map(|(kind, settings, _)| {
        let key = if kind == "multiport_syslogtcp" { "ports" } else { "port" };
        let ours = Listener::start_with(kind, |port| format!("{key} = {port}; {settings}"));
        let flumes = Listener::start("avro", "");
        let sink = format!("type = avro; port = {}", flumes.port);
        (flume.flow(&format!("type = {kind}; {settings}"), "", &sink), flumes, ours)
    });
    let (flume, socket) = (flume.start(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for ((kind, _, messages), (port, _, ours)) in cases.iter().zip(&pairs) {
        wait_for_source(kind, *port);
        for message in *messages {
            [*port, ours.port].into_iter().for_each(|port| send(kind, &socket, port, message));
        }
    }
    let mut differences = Vec::new();
    for ((kind, settings, messages), (_, flumes, ours)) in cases.iter().zip(&pairs) {
        let [flumes, ours] = [flumes, ours].map(|source| {
            source.wait_for(messages.len()).into_iter().map(without_guessed_date).collect::<Vec<_>>()
        });
        for (whose, these, others) in [("Flume", &flumes, &ours), ("logchute", &ours, &flumes)] {
            differences.extend(these.iter().filter(|event| !others.contains(event)).map(|event| {
                format!(
                    "{kind} {settings}: only {whose} has {:?} {}",
                    event.headers,
                    event.body.escape_ascii()
                )
            }));
        }
    }
    drop(flume);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
