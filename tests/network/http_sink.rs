//! The `http` sink.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use logchute::Event;

use crate::support::{Listener, Sender, batch, sink_error};

/// Gives each request's head to `answer`, which may read the body, and reports the head.
fn server_with(
    answer: impl Fn(&str, &mut BufReader<TcpStream>) -> (String, String) + Send + 'static,
) -> (u16, mpsc::Receiver<String>) {
    let (listener, (report, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, mut head) = (BufReader::new(stream.unwrap()), String::new());
            stream.get_ref().set_nodelay(true).unwrap();
            while !head.ends_with("\r\n\r\n") {
                assert!(stream.read_line(&mut head).unwrap() > 0);
            }
            let (status, body) = answer(&head, &mut stream);
            report.send(head).unwrap();
            let headers = format!("Location: /moved\r\nConnection: close\r\nContent-Length: {}", body.len());
            stream
                .get_mut()
                .write_all(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").as_bytes())
                .unwrap();
        }
    });
    (port, heads)
}

fn read_body(head: &str, stream: &mut impl Read) -> String {
    let length = head.split("content-length: ").nth(1).unwrap().lines().next().unwrap();
    std::io::read_to_string(stream.take(length.parse().unwrap())).unwrap()
}

/// Answers each request with the status that its body begins with, and the rest of that body.
fn server() -> (u16, mpsc::Receiver<String>) {
    server_with(|head, stream| {
        let body = read_body(head, stream);
        (body[..3].to_owned(), body[3..].to_owned())
    })
}

fn sink(port: u16, settings: &str) -> Sender {
    Sender::new(
        "http",
        &format!(
            "endpoint = http://127.0.0.1:{port}/in?k=v; connectTimeout = 120000; requestTimeout = 120000; {settings}"
        ),
    )
}

fn fate(sink: &mut Sender, status: &str) -> &'static str {
    match sink.send(&batch([status])) {
        Ok(rejected) if rejected.is_empty() => "delivered",
        Ok(_) => "dead",
        Err(_) => "again",
    }
}

#[test]
fn each_body_is_posted() {
    let source = Listener::start("http", "handler = org.apache.flume.sink.solr.morphline.BlobHandler");
    let bodies = [b"one".to_vec(), vec![0xff; 600_000]];
    assert_eq!(sink(source.port, "contentTypeHeader = a/b").send(&batch(&bodies)).unwrap(), []);
    assert_eq!(
        source.events(),
        bodies.map(|body| Event::new(body).with_header("k", "v").with_header("Content-Type", "a/b"))
    );
}

#[test]
fn only_a_fault_of_the_event_dead_letters_it() {
    let (port, heads) = server();
    let fates = [
        ("delivered", "200 204"),
        ("dead", "400 413 422"),
        ("again", "301 302 307 401 404 408 415 429 500 503"),
    ];
    for (expected, statuses) in fates {
        statuses
            .split(' ')
            .for_each(|status| assert_eq!(fate(&mut sink(port, ""), status), expected, "{status}"));
    }
    assert!(heads.try_iter().all(|head| head.starts_with("POST /in?k=v ")));
}

#[test]
fn the_rollback_keys_decide() {
    let (port, _heads) = server();
    let mut chosen =
        sink(port, "defaultRollback = true; rollback.4XX = false; rollback.429 = true; rollback.202 = true");
    let fates = ["200", "202", "404", "429", "500"].map(|status| fate(&mut chosen, status));
    assert_eq!(fates, ["delivered", "again", "dead", "again", "again"]);
    assert_eq!(fate(&mut sink(port, "defaultRollback = true"), "400"), "again");
}

#[test]
fn a_body_too_large_for_the_server_is_dead_lettered() {
    let source = Listener::start("http", "handler = blob; handler.maxBlobLength = 10");
    let rejected = sink(source.port, "").send(&batch([vec![b'x'; 8 << 20], b"next".to_vec()])).unwrap();
    assert!(matches!(&rejected[..], [(0, reason)] if reason.contains("413")), "{rejected:?}");
    assert_eq!(source.bodies(), ["next"]);
}

#[test]
fn credentials_are_sent_and_never_shown() {
    let (port, heads) = server();
    let mut sink = Sender::new(
        "http",
        &format!("endpoint = http://me:p%40ss+&=@127.0.0.1:{port}/?token=hidden; requestTimeout = 120000"),
    );
    assert_eq!(
        sink.outage(&batch(["503"])),
        format!("http://127.0.0.1:{port} answered 503 Service Unavailable")
    );
    assert!(heads.recv().unwrap().contains("authorization: Basic bWU6cEBzcysmPQ==\r\n"));
    assert!(!sink_error("http", "endpoint = ftp://me:hidden@localhost/").contains("hidden"));
}

#[test]
fn an_empty_body_is_skipped() {
    let source = Listener::start("http", "handler = blob");
    assert_eq!(sink(source.port, "").send(&batch(["", "next"])).unwrap(), []);
    assert_eq!(source.bodies(), ["next"]);
}

#[test]
fn a_server_that_refuses_to_be_asked_first_is_not_asked_again() {
    let (port, heads) = server_with(|head, stream| {
        let is_whole = !head.contains("expect:") && read_body(head, stream).len() == 600_000;
        (if is_whole { "200" } else { "417" }.into(), String::new())
    });
    assert_eq!(sink(port, "").send(&batch(vec![vec![b'x'; 600_000]; 2])).unwrap(), []);
    assert_eq!(
        heads.try_iter().map(|head| head.contains("expect:")).collect::<Vec<_>>(),
        [true, false, false]
    );
}

#[test]
fn an_answer_that_cuts_the_request_short_is_heard_but_is_no_delivery() {
    for (status, expected) in [("413", "dead"), ("200", "again")] {
        let (port, _heads) = server_with(move |_, stream| {
            stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
            stream.read_exact(&mut [0; 1000]).unwrap();
            (status.into(), String::new())
        });
        assert_eq!(fate(&mut sink(port, ""), &"x".repeat(16 << 20)), expected);
    }
}

#[test]
fn the_servers_explanation_is_shown_without_secrets() {
    let (port, _heads) = server();
    let mut sink = sink(port, "headers.Authorization = Bearer t0ps3cret");
    let rejected = sink.send(&batch(["400no field\n`id`\x1b"])).unwrap();
    assert!(rejected[0].1.ends_with("answered 400 Bad Request: no field `id`"), "{rejected:?}");
    let outage = sink.outage(&batch([format!("401t0ps3cret has expired{}", "!".repeat(9000))]));
    assert!(outage.contains("Unauthorized: (secret) has expired!") && outage.len() < 500, "{outage}");
}

#[test]
fn a_token_in_place_of_the_user_is_a_secret() {
    let (port, _heads) = server();
    for login in ["t0ps3cret", "t0ps3cret:"] {
        let settings = format!("endpoint = http://{login}@127.0.0.1:{port}/; requestTimeout = 120000");
        let outage = Sender::new("http", &settings).outage(&batch(["401no such key: t0ps3cret"]));
        assert!(outage.ends_with("no such key: (secret)"), "{outage}");
    }
}

#[test]
fn request_headers_are_sent_as_written() {
    let (port, heads) = server();
    let headers = "headers.Authorization = Bearer a+b%20=; headers.X-App = %{app}, é; headers.accept = a/b";
    assert_eq!(fate(&mut sink(port, headers), "200"), "delivered");
    let head = heads.recv().unwrap();
    for line in ["authorization: Bearer a+b%20=\r\n", "x-app: %{app}, é\r\n", "accept: a/b\r\n"] {
        assert!(head.contains(line) && !head.contains("accept: text"), "{head}");
    }
    for (key, value) in
        [("X-Key", r"hidden\r\nX: y"), ("X(Key", "hidden"), ("Content-Length", "1"), ("X-Key", "")]
    {
        let error = sink_error("http", &format!("endpoint = http://localhost/; headers.{key} = {value}"));
        assert!(error.contains(key) && !error.contains("hidden"), "{error}");
    }
    let both = sink_error("http", "endpoint = http://me:pw@localhost/; headers.Authorization = x");
    assert!(both.contains("`endpoint`"), "{both}");
}

#[test]
fn a_silent_server_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    for len in [1, 16 << 20] {
        let outage = sink(port, "requestTimeout = 50").outage(&batch([vec![b'x'; len]]));
        assert!(outage.contains("timeout"), "{outage}");
    }
}

/// Answers 200, and reports each request's target and body.
fn recorder() -> (u16, mpsc::Receiver<(String, String)>) {
    let (report, requests) = mpsc::channel();
    let (port, heads) = server_with(move |head, stream| {
        report.send((head.split(' ').nth(1).unwrap().to_owned(), read_body(head, stream))).unwrap();
        ("200".into(), String::new())
    });
    std::thread::spawn(move || heads.iter().count());
    (port, requests)
}

#[test]
fn a_batch_has_each_event_as_one_line_or_element() {
    let (port, requests) = recorder();
    let bodies: [&[u8]; 5] = [b"plain \"one\"\n", b"{\"a\":\n1}", b"two\nlines", b"\xff", b"12"];
    let json = "batchFormat = json-array; bodyPrefix = {\"all\":; bodySuffix = }";
    let mut sink = sink(port, json);
    assert!(matches!(&sink.send(&batch(bodies)).unwrap()[..], [(3, why)] if why.contains("not UTF-8")));
    assert_eq!(requests.recv().unwrap().1, r#"{"all":["plain \"one\"\n",{"a": 1},"two\nlines",12]}"#);
    let mut sink = self::sink(port, "batchFormat = lines");
    assert!(
        matches!(&sink.send(&batch(&bodies[..3])).unwrap()[..], [(2, why)] if why.contains("several lines"))
    );
    assert_eq!(requests.recv().unwrap().1, "plain \"one\"\n{\"a\": 1}\n");
}

#[test]
fn a_header_stays_text_in_the_url() {
    let (port, requests) = recorder();
    let settings = format!(
        "endpoint = http://127.0.0.1:{port}/%Y-%d/%{{app}}/%C3%a9?q=a b%d0%B4&app=%{{app}}; batchFormat = lines"
    );
    let event =
        |(body, app)| Event::new(body).with_header("app", app).with_header("timestamp", "1109840400007");
    let events = [("1", "a/b?c&d=#é"), ("2", ".."), ("3", "x"), ("4", "a/b?c&d=#é")].map(event);
    let rejected = Sender::new("http", &settings).send(&events.iter().map(Event::view).collect()).unwrap();
    assert!(matches!(&rejected[..], [(1, why)] if why.contains("`..`")));
    let target = |app| format!("/2005-03/{app}/%C3%a9?q=a%20b%d0%B4&app={app}");
    let expected = [(target("a%2Fb%3Fc%26d%3D%23%C3%A9"), "1\n4\n".into()), (target("x"), "3\n".into())];
    assert_eq!(Vec::from_iter(requests.try_iter()), expected);
}

#[test]
fn nothing_is_sent_while_the_server_wants_a_pause() {
    let (port, heads) = server_with(|head, stream| {
        (format!("429 X\r\nRetry-After: {}\r\nX:", read_body(head, stream)), String::new())
    });
    let mut sink = sink(port, "");
    for (seconds, is_sent) in [("0", true), ("500", true), ("0", false)] {
        let error = sink.send(&batch([seconds])).unwrap_err().to_string();
        assert!(error.contains("429") && error.contains("asked for a pause") != is_sent, "{error}");
        assert_eq!(heads.try_iter().count(), usize::from(is_sent));
    }
}
