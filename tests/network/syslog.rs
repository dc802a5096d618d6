//! Syslog over TCP.

use std::io::Write;

use logchute::Event;

use crate::support::{Listener, connect, event, free_port, source_error};

const MODERN: &str =
    "<165>1 2003-10-11T22:14:15.003Z mymachine.example.com evntslog - ID47 [id a=\"1\"] text";

fn receive(settings: &str, bytes: &str) -> Listener {
    let source = Listener::start("syslogtcp", settings);
    source.exchange(bytes.as_bytes());
    source
}

#[test]
fn headers_are_flumes() {
    let source =
        receive("clientIPHeader = ip", &format!("{MODERN}\n<0>1 - - app - - - nil\n<14>no header\nplain\n"));
    let modern = [
        ("priority", "165"),
        ("version", "1"),
        ("timestamp", "1065910455003"),
        ("host", "mymachine.example.com"),
    ];
    let with = |event: Event, facility, severity| {
        event
            .with_header("Facility", facility)
            .with_header("Severity", severity)
            .with_header("ip", "127.0.0.1")
    };
    let expected = [
        with(event("evntslog - ID47 [id a=\"1\"] text", &modern), "20", "5"),
        with(event("app - - - nil", &[("priority", "0"), ("version", "1")]), "0", "0"),
        with(event("<14>no header", &[]), "1", "6"),
        with(event("plain", &[("flume.syslog.status", "Invalid")]), "0", "0"),
    ];
    assert_eq!(source.events(), expected);
}

#[test]
fn old_messages_are_read_in_the_zone() {
    let source = receive(
        "timeZone = GMT+2",
        "<34>Oct  1 22:14:15 mymachine su: failed\n<34>Oct 11 22:14:15 su: no host\n",
    );
    let events = source.events();
    assert_eq!(source.bodies(), ["su: failed", "<34>Oct 11 22:14:15 su: no host"]);
    assert_eq!((events[0].headers.get("host"), events[1].headers.get("host")), (Some("mymachine"), None));
    let millis: u64 = events[0].headers.get("timestamp").unwrap().parse().unwrap();
    assert_eq!(millis / 1000 % 86_400, 20 * 3600 + 14 * 60 + 15);
}

#[test]
fn fields_can_be_kept() {
    for (kept, body) in [
        ("all", MODERN.to_owned()),
        ("priority version timestamp hostname", MODERN.to_owned()),
        ("hostname, priority", MODERN.replace("1 2003-10-11T22:14:15.003Z ", "")),
    ] {
        assert_eq!(receive(&format!("keepFields = {kept}"), MODERN).bodies(), [body]);
    }
    assert!(source_error("syslogtcp", "port = 1; keepFields = host").contains("hostname"));
}

#[test]
fn both_framings_mix_on_one_connection() {
    let source = receive("", "13 <1>two\nlines\n<2>crlf\r\n\n7 <3>abcd12 monkeys\n5 <4>xy\n<5>unfinished");
    assert_eq!(
        source.bodies(),
        ["<1>two\nlines", "<2>crlf", "<3>abcd", "12 monkeys", "<4>xy", "<5>unfinished"]
    );
}

#[test]
fn a_long_message_is_whole_by_default_and_marked_where_split() {
    let long = format!("<1>{}", "x".repeat(100_000));
    assert_eq!(receive("", &long).bodies(), [long]);

    let source = receive("eventSize = 10", "<1>4567890\r\n<2>4567890ab\n12 <3>4567890cd99 <4>cut");
    assert_eq!(source.bodies(), ["<1>4567890", "<2>4567890", "ab", "<3>4567890", "cd", "<4>cut"]);
    let incomplete = source
        .events()
        .into_iter()
        .map(|event| event.headers.get("flume.syslog.status") == Some("Incomplete"));
    assert_eq!(incomplete.collect::<Vec<_>>(), [false, true, true, true, true, true]);
}

#[test]
fn a_users_own_format_comes_first() {
    let format = r"format.regex = <(\\d+)>()(\\S+)\\|(\\w+)\\|(.*); format.search = _; format.replace = -
        format.dateFormat = yyyy-MM-dd; timeZone = UTC";
    let events = receive(format, &format!("<9>1970_01_02|web1|hello\n{MODERN}\n")).events();
    let headers = [
        ("Facility", "1"),
        ("Severity", "1"),
        ("priority", "9"),
        ("timestamp", "86400000"),
        ("host", "web1"),
    ];
    assert_eq!(events[0], event("hello", &headers));
    assert_eq!(events[1].headers.get("host"), Some("mymachine.example.com"));
}

#[test]
fn the_multiport_source_has_its_own_headers_and_charsets() {
    let second = free_port();
    let source = Listener::start_with("multiport_syslogtcp", |port| {
        format!(
            "ports = {port} {second}; portHeader = port; charset.port.{second} = ISO-8859-1; batchSize = 1"
        )
    });
    let message = b"<10>1 1970-01-01T00:00:01Z host Z\xfcrich\n";
    source.exchange(&message.repeat(2));
    connect(second).write_all(message).unwrap();
    let (events, ports) = (source.wait_for(3), [source.port, second].map(|port| port.to_string()));
    let valid =
        [("Priority", "10"), ("Facility", "1"), ("Severity", "2"), ("Version", "1"), ("timestamp", "1000")];
    assert_eq!(
        events[0].headers,
        event("", &[("flume.syslog.status", "Invalid"), ("port", &ports[0])]).headers
    );
    assert_eq!(events[0].body, message[..message.len() - 1]);
    assert_eq!(
        events[2].headers,
        event("", &valid).with_header("host", "host").with_header("port", &ports[1]).headers
    );
    assert_eq!((&events[2].body[..], source.put_sizes()), (b"Z\xfcrich".as_slice(), vec![1; 3]));
    assert!(
        source_error("multiport_syslogtcp", &format!("ports = {},2", free_port())).contains("whole number")
    );
}

#[test]
fn an_event_that_no_channel_takes_is_counted_and_the_rest_flow() {
    let source = receive("", "a\nb\npoison\nc\n");
    assert_eq!((source.bodies().concat(), source.lost("too_large")), ("abc".to_owned(), 1));
}

#[test]
fn a_nul_ends_a_message_at_once() {
    let source = Listener::start("syslogtcp", "");
    let (mut stream, messages) =
        (source.connect(), ["<14>one\nand more", "<11>failed\n  at <module>\nError", "<14>three"]);
    for (sent, message) in messages.iter().enumerate() {
        stream.write_all(format!("{message}\0").as_bytes()).unwrap();
        source.wait_for(sent + 1);
    }
    assert_eq!(source.bodies(), messages);
    assert_eq!(
        receive("", "<1>a\n\0<2>b\n\0<3>c\0<4>d\n<5>e\n").bodies(),
        ["<1>a", "<2>b", "<3>c", "<4>d", "<5>e"]
    );
}

#[test]
fn a_nul_within_a_message_is_kept() {
    assert_eq!(receive("", "<1>a\0b\0\n7 <2>\0<3>").bodies(), ["<1>a\0b\0", "<2>\0<3>"]);
}

#[test]
fn the_multiport_source_takes_any_word_for_the_host() {
    let source = Listener::start_with("multiport_syslogtcp", |port| format!("ports = {port}"));
    source.exchange(b"<78>Nov 19 12:01:01 node7/node7 crond[15]: job done\n");
    let headers = source.events().remove(0).headers;
    assert_eq!(
        ["host", "Facility", "Severity"].map(|key| headers.get(key)),
        ["node7/node7", "9", "6"].map(Some)
    );
    assert_eq!(source.bodies(), ["crond[15]: job done"]);
}

#[test]
fn the_events_do_not_depend_on_how_the_bytes_arrive() {
    let pieces =
        ["\n", "\r\n", "\r", "5 ", "120 ", "<13>", "1 ", "- ", "Oct  1 22:14:15 ", "h ", "7", "\0", MODERN];
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..1000 {
        let stream: String = (0..random.usize(..14)).map(|_| random.choice(pieces).unwrap()).collect();
        logchute::internals::fuzz_syslog(&[&[random.u8(..40)], stream.as_bytes()].concat());
    }
}
