//! The `http` source.

use std::io::Write;

use logchute::Event;

use crate::support::{Listener, read_to_end, source_error, text};

fn post(source: &Listener, target: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, String) {
    let body = body.as_ref();
    let head =
        format!("POST {target} HTTP/1.1\r\nHost: h\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    status(source.exchange(&[head.as_bytes(), body].concat()))
}

fn status(response: Vec<u8>) -> (u16, String) {
    let response = text(response);
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[test]
fn json_is_read_as_flume_reads_it() {
    let source = Listener::start("http", "");
    let strict = r#"[{"headers": {"n": 1.50, "ok": true, "no": null, "k\u00e9": "\ud83d\ude42"}, "body": "a\nb", "other": [1]},
        {"body": 7}, {"headers": {"a": "1"}}, {"headers": [], "body": "Zürich"}]"#;
    assert_eq!(post(&source, "/", "", strict).0, 200);
    assert_eq!(post(&source, "/any", "", "\u{feff}[]").0, 200);
    assert_eq!(post(&source, "/", "", "[{headers: {host: web1}, 'body': 'it\\'s \"a\"\tb'}]").0, 200);
    let first = Event::new("a\nb").with_header("n", "1.50").with_header("ok", "true").with_header("no", "");
    let expected = [
        first.with_header("ké", "🙂").with_header("other", "[1]"),
        Event::new("7"),
        Event::new("").with_header("a", "1"),
        Event::new("Zürich"),
        Event::new("it's \"a\"\tb").with_header("host", "web1"),
    ];
    assert_eq!(source.events(), expected);
    assert_eq!((source.put_sizes(), source.count("AppendBatchAcceptedCount")), (vec![4, 1], 3));
}

#[test]
fn the_charset_is_honoured() {
    let source = Listener::start("http", "");
    let content_type = |charset| format!("Content-Type: application/json; charset={charset}\r\n");
    let wide: Vec<u8> = r#"[{"body":"é"}]"#.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(post(&source, "/", &content_type("\"ISO-8859-1\""), b"[{\"body\":\"\xe9\"}]").0, 200);
    assert_eq!(post(&source, "/", &content_type("UTF-16"), wide).0, 200);
    assert_eq!(post(&source, "/", &content_type("klingon"), "[]").0, 415);
    assert_eq!(source.events(), [Event::new("é"), Event::new(*b"\xfe\xff\x00\xe9")]);
}

#[test]
fn a_bad_request_stores_nothing_and_is_told_why() {
    let source = Listener::start("http", "");
    let deep = format!(r#"[{{"body": {}}}]"#, "[".repeat(100_000));
    let bad = [
        "",
        "secret",
        r#"{"body": ["secret"]}"#,
        r#"[{"body": "a"}, {"body": {}}]"#,
        r#"["secret"]"#,
        "[{text: secret}]",
    ];
    for body in bad.into_iter().chain([r#"[{"body": "a"}"#, r#"[{"body": "a"}] []"#, &deep]) {
        let (status, why) = post(&source, "/", "", body);
        assert!(status == 400 && why.contains("JSON at line 1") && !why.contains("secret"), "{status} {why}");
    }
    assert_eq!(
        post(&source, "/", "", b"[{\"body\":\"\xe9\"}]"),
        (400, "the body is not valid UTF-8\n".into())
    );
    assert_eq!(post(&source, "/", "Content-Encoding: br\r\n", "[]").0, 415);
    assert_eq!(post(&source, "/", &format!("Cookie: {}\r\n", "x".repeat(100_000)), "[]").0, 431);
    assert_eq!(status(source.exchange(b"TRACE / HTTP/1.1\r\nHost: h\r\n\r\n")).0, 405);
    assert_eq!(source.events(), []);
}

#[test]
fn a_body_that_is_cut_short_stores_nothing() {
    let source = Listener::start("http", "handler = blob");
    source.exchange(b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 10\r\n\r\nabc");
    source.exchange(b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n");
    assert_eq!((source.events(), source.count("EventReadFail")), (vec![], 2));
}

#[test]
fn a_full_channel_is_503_and_an_impossible_event_413() {
    let source = Listener::start("http", "");
    assert_eq!(post(&source, "/", "", r#"[{"body": "poison"}]"#).0, 413);
    source.set_full(true);
    assert_eq!(
        post(&source, "/", "", r#"[{"body": "a"}]"#),
        (503, "the channel is full; try again\n".into())
    );
}

#[test]
fn a_blob_takes_its_headers_from_the_query() {
    let source = Listener::start(
        "http",
        "handler = org.apache.flume.source.http.BLOBHandler; handler.mandatoryParameters = app",
    );
    let body: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    assert_eq!(post(&source, "/?app=a+b&app=second&city=Z%C3%BCrich", "", &body).0, 200);
    assert_eq!(post(&source, "/?city=x", "", "x"), (400, "the query needs the parameter `app`\n".into()));
    assert_eq!(source.events(), [Event::new(body).with_header("app", "a b").with_header("city", "Zürich")]);
}

#[test]
fn a_blob_over_the_limit_is_refused_and_not_cut() {
    let source = Listener::start(
        "http",
        "handler = org.apache.flume.sink.solr.morphline.BlobHandler; handler.maxBlobLength = 4",
    );
    assert_eq!(post(&source, "/", "", "12345").0, 413);
    let chunked =
        "POST / HTTP/1.1\r\nHost: h\r\nContent-Type: a/b\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n";
    assert_eq!(status(source.exchange(format!("{chunked}2\r\nde\r\n0\r\n\r\n").as_bytes())).0, 413);
    assert_eq!(status(source.exchange(format!("{chunked}1\r\nd\r\n0\r\n\r\n").as_bytes())).0, 200);
    assert_eq!(source.events(), [Event::new("abcd").with_header("Content-Type", "a/b")]);
}

const GZIP: &str = "Content-Encoding: gzip\r\n";

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_gzip_body_is_unpacked() {
    let (json, blob) = (Listener::start("http", ""), Listener::start("http", "handler = blob"));
    assert_eq!(post(&json, "/", GZIP, gzip(r#"[{"body": "order 1"}]"#)).0, 200);
    assert_eq!(json.bodies(), ["order 1"]);
    let long = "line\n".repeat(50_000);
    assert_eq!(post(&blob, "/", GZIP, [gzip(&long), gzip("and a second member")].concat()).0, 200);
    assert!(blob.bodies() == [long + "and a second member"]);
}

#[test]
fn a_packed_body_that_is_damaged_unknown_or_too_large_stores_nothing() {
    let source = Listener::start("http", "handler = blob; handler.maxBlobLength = 100000");
    let whole = gzip("order 1");
    for cut in 0..whole.len() {
        assert_eq!(post(&source, "/", GZIP, &whole[..cut]).0, 400, "{cut}");
    }
    assert_eq!(post(&source, "/", GZIP, [&whole[..], b"junk"].concat()).0, 400);
    assert_eq!(post(&source, "/", GZIP, gzip([0; 100_001])).0, 413);
    assert_eq!(post(&source, "/", "Content-Encoding: zstd\r\n", "x").0, 415);
    assert_eq!(post(&source, "/", &GZIP.repeat(2), gzip(whole)).0, 415);
    assert_eq!(source.events(), []);
}

#[test]
fn an_enormous_body_is_refused_before_it_is_sent() {
    let source = Listener::start("http", "");
    let mut stream = source.connect();
    stream.write_all(b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 99999999999\r\n\r\n").unwrap();
    assert_eq!(status(read_to_end(&mut stream)).0, 413);
}

#[test]
fn a_missing_handler_and_jettys_own_client_auth_are_refused() {
    assert!(
        source_error("http", "port = 1; handler = com.example.Handler")
            .contains("The built-ins are: json, records, blob")
    );
    assert!(
        source_error("http", "port = 1; SslContextFactory.needClientAuth = true").contains("client-auth")
    );
}

#[test]
fn plain_records_become_bodies_as_they_were_written() {
    let records = [
        r#"{"date":1.50,"log":"a\nb"}"#,
        r#"{"body":"x","level":3}"#,
        "{}",
        r#"{"headers":7,"body":"x","path":"/"}"#,
    ];
    let flumes = r#"{"headers":{"k":"v"},"body":"text"}"#;
    for (handler, last) in
        [("json", Event::new("text").with_header("k", "v")), ("records", Event::new(flumes))]
    {
        let all = [&records[..], &[flumes]].concat();
        for body in [format!("[{}]", all.join(",\n")), all.join("\r\n") + "\n\n", all.concat()] {
            let source = Listener::start("http", &format!("handler = {handler}"));
            assert_eq!(post(&source, "/", "", &body).0, 200);
            assert_eq!(
                source.events(),
                [&records.map(Event::new)[..], std::slice::from_ref(&last)].concat(),
                "{body}"
            );
        }
    }
    let source = Listener::start("http", "");
    assert_eq!(post(&source, "/", "", "{\n \"a\": 1\n}").0, 200);
    for bad in ["{}\n{\"a\":", "{}\n7", "{}\n{\"body\":{}}"] {
        assert!(post(&source, "/", "", bad).1.contains("JSON at line 2"), "{bad}");
    }
    assert_eq!(post(&source, "/", "", b"{\"a\":\"\xe9\"}").0, 200);
    assert_eq!(source.events(), [Event::new("{  \"a\": 1 }"), Event::new(*b"{\"a\":\"\xe9\"}")]);
}

#[test]
fn a_token_is_demanded_before_anything_else() {
    let source = Listener::start("http", "bearerToken = old new");
    for (header, expected) in
        [("Bearer new", 200), ("bearer  old", 200), ("Bearer ne", 401), ("Basic  new", 401), ("Bearer ", 401)]
    {
        assert_eq!(post(&source, "/", &format!("Authorization: {header}\r\n"), "{}").0, expected, "{header}");
    }
    let answer = text(source.exchange(b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 999999999999\r\n\r\n"));
    assert!(answer.starts_with("HTTP/1.1 401") && answer.contains("www-authenticate: Bearer"), "{answer}");
    assert_eq!(source.bodies(), ["{}", "{}"]);
    for (token, why) in [(" ", "is empty"), ("Bearer abc", "the token alone"), ("abc # new", "a comment")] {
        assert!(source_error("http", &[("port", "1"), ("bearerToken", token)][..]).contains(why));
    }
}
