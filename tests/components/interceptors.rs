use std::net::IpAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use logchute::Event;
use logchute::api::{Environment, Interceptor};
use logchute::interceptor::BUILT_IN;

use crate::support::build;

struct Built(Box<dyn Interceptor>, Environment);

fn interceptor(kind: &str, settings: &[(&str, &str)]) -> Built {
    let env = Environment::new("i1");
    Built(build(BUILT_IN, kind, settings, &env).unwrap(), env)
}

fn refusal(kind: &str, settings: &[(&str, &str)]) -> String {
    build(BUILT_IN, kind, settings, &Environment::new("i1")).err().expect("an error").to_string()
}

impl Built {
    fn run(&self, mut event: Event) -> Option<Event> {
        self.0.intercept(&mut event).then_some(event)
    }

    fn keeps(&self, body: impl Into<Vec<u8>>) -> bool {
        self.run(Event::new(body)).is_some()
    }

    /// The headers that a body gets, as `key=value` in order.
    fn headers(&self, body: impl Into<Vec<u8>>) -> String {
        let event = self.run(Event::new(body)).unwrap();
        event.headers.view().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    fn failures(&self) -> u64 {
        self.1.counters.named("InterceptorFailCount").get()
    }

    fn unstable(&self) -> Vec<String> {
        self.0.unstable_headers().unwrap()
    }
}

#[test]
fn the_stamps_have_flumes_headers_and_defaults() {
    for (kind, header, preserves, stable) in [
        ("timestamp", "timestamp", false, false),
        ("host", "host", false, false),
        ("static", "key", true, true),
        ("uuid", "id", true, false),
    ] {
        let kept = |built: Built| {
            built.run(Event::new("").with_header(header, "old")).unwrap().headers.get(header) == Some("old")
        };
        assert_eq!(kept(interceptor(kind, &[])), preserves, "{kind}");
        assert_eq!(kept(interceptor(kind, &[("preserveExisting", &(!preserves).to_string())])), !preserves);
        assert_eq!(interceptor(kind, &[]).unstable(), if stable { vec![] } else { vec![header] });
    }
}

#[test]
fn the_stamps_give_their_values() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let (before, stamped) = (now(), interceptor("timestamp", &[("headerName", "t")]).headers(""));
    assert!((before..=now()).contains(&stamped["t=".len()..].parse().unwrap()));

    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let named = interceptor("host", &[("useIP", "false"), ("hostHeader", "h")]).headers("");
    assert!(named.starts_with(&format!("h={}", name.trim())), "{named}");
    let address = interceptor("host", &[]).headers("").split_off("host=".len());
    assert!(address.parse::<IpAddr>().is_ok(), "{address}");

    assert_eq!(interceptor("static", &[("key", "dc"), ("value", "east")]).headers(""), "dc=east");
    let uuid = interceptor("uuid", &[("prefix", "web-")]);
    let long = "x".repeat(200);
    assert_eq!(interceptor("uuid", &[("prefix", &long)]).headers("").len(), "id=".len() + 200 + 36);
    assert_ne!(uuid.headers(""), uuid.headers(""));
    assert_eq!(uuid.headers("").strip_prefix("id=web-").unwrap().len(), 36);
}

#[test]
fn remove_header_goes_by_name_list_and_whole_match() {
    let built =
        interceptor("remove_header", &[("withName", "a"), ("fromList", "b , c"), ("matching", r"x\d")]);
    let headers = ["a", "b", "c", "x1", "x12", "d"].map(|key| (key, "v")).into_iter().collect();
    let kept = Event::new("").with_header("x12", "v").with_header("d", "v");
    assert_eq!(built.run(Event { headers, body: Vec::new() }), Some(kept));
}

#[test]
fn search_replace_changes_only_what_matches() {
    let replaced =
        |settings: &[_], body: &[u8]| interceptor("search_replace", settings).run(Event::new(body));
    let mask = [("searchPattern", r"(\d{2})\d+"), ("replaceString", "$1*")];
    assert_eq!(replaced(&mask, b"\xff 12345 \xe9 6789"), Some(Event::new(*b"\xff 12* \xe9 67*")));
    assert_eq!(replaced(&[("searchPattern", "^ +")], b"  x"), Some(Event::new("x")));
    let chinese = [("searchPattern", "中"), ("replaceString", "文"), ("charset", "GBK")];
    assert_eq!(replaced(&chinese, b"a\xd6\xd0"), Some(Event::new(*b"a\xce\xc4")));
    assert_eq!(replaced(&chinese, b"\xd6\xd0\xff"), None);
    assert!(
        refusal("search_replace", &[("searchPattern", "a"), ("replaceString", "$1")]).contains("no group 1")
    );
}

#[test]
fn regex_filter_keeps_or_drops_matches() {
    let only = interceptor("regex_filter", &[("regex", "ERROR.*x$")]);
    assert!(only.keeps(*b"an ERROR \xff x") && !only.keeps("fine"));
    let except = interceptor("regex_filter", &[("regex", "^#"), ("excludeEvents", "true")]);
    assert!(!except.keeps("# note") && except.keeps("a # b"));
    assert!(refusal("regex_filter", &[("excludeEvents", "true")]).contains("every event"));
}

#[test]
fn regex_extractor_copies_groups_and_reads_times() {
    let with_pattern = |pattern| {
        interceptor(
            "regex_extractor",
            &[
                ("regex", r"\[(.*?)\] (GET)?(.*)"),
                ("serializers", "s1 s2 s3"),
                ("serializers.s1.name", "timestamp"),
                (
                    "serializers.s1.type",
                    "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer",
                ),
                ("serializers.s1.pattern", pattern),
                ("serializers.s1.timeZone", "GMT+1"),
                ("serializers.s2.name", "verb"),
                ("serializers.s3.name", "rest"),
            ],
        )
    };
    let built = with_pattern("yyyy-MM-dd HH:mm");
    assert_eq!(built.headers("[2012-10-18 18:47] GET/"), "timestamp=1350582420000 verb=GET rest=/");
    assert_eq!((built.headers("no match").as_str(), built.failures()), ("", 0));
    assert_eq!((built.headers("[never] x").as_str(), built.failures()), ("rest=x", 1));
    assert!(built.unstable().is_empty());
    assert_eq!(with_pattern("MMM d HH:mm").unstable(), ["timestamp"]);
}

#[test]
fn json_filter_keeps_only_json() {
    let filter = interceptor("json_filter", &[]);
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for valid in [r#" {"a": [1e999, "\ud83d"]} "#, "\u{feff}{}\r\n", "12", &deep] {
        assert!(filter.keeps(valid), "{valid:.20}");
    }
    for invalid in
        [&b""[..], b"{\"a\":1", b"{} {}", b"{'a':1}", b"[1,]", b"\"\xff\"", b"01", &deep.as_bytes()[1..]]
    {
        assert!(!filter.keeps(invalid), "{}", invalid.escape_ascii());
    }
    let objects = interceptor("json_filter", &[("objectsOnly", "true")]);
    assert!(objects.keeps(" {}") && !objects.keeps("12"));
}

#[test]
fn json_extractor_follows_paths() {
    let body = r#"{"id":12345678901234567890123,"user":{"roles":["a","b\né"]},"log.level":true,"n":null,"\u006b":{"x": 1.10}}"#;
    for (path, headers) in [
        ("id", "h=12345678901234567890123"),
        ("$.user.roles[1]", "h=b\né"),
        ("['log.level']", "h=true"),
        ("k", r#"h={"x": 1.10}"#),
        ("n", ""),
        ("id.more", ""),
        ("user.roles[2]", ""),
    ] {
        assert_eq!(interceptor("json_extractor", &[("headers.h", path)]).headers(body), headers, "{path}");
    }
    for path in ["$..a", "a[*]", "a.*", "['a"] {
        assert!(refusal("json_extractor", &[("headers.h", path)]).contains("not the path"), "{path}");
    }
}

#[test]
fn json_extractor_reads_times() {
    let reading = |format| {
        interceptor("json_extractor", &[("timeField", "ts"), ("timeFormat", format), ("timeZone", "GMT+8")])
    };
    for (format, value) in [
        ("seconds", "1700000000.001"),
        ("seconds", "1.700000000001E9"),
        ("millis", r#""1700000000001""#),
        ("micros", "1700000000001999"),
        ("nanos", "1700000000001000000"),
        ("iso8601", r#""2023-11-14T22:13:20.001Z""#),
        ("iso8601", r#""2023-11-15 06:13:20.001""#),
        ("dd/MM/yyyy HH:mm:ss,SSS", r#""15/11/2023 06:13:20,001""#),
    ] {
        assert_eq!(
            reading(format).headers(format!(r#"{{"ts":{value}}}"#)),
            "timestamp=1700000000001",
            "{value}"
        );
    }
    let seconds = reading("seconds");
    for body in [r#"{"ts":1700000000001}"#, r#"{"ts":"soon"}"#, "{}", "not JSON"] {
        assert_eq!(seconds.headers(body), "");
    }
    assert_eq!(seconds.failures(), 4);
    assert!(refusal("json_extractor", &[("timeField", "ts")]).contains("timeFormat: must be set"));
    assert!(refusal("json_extractor", &[("timeField", "ts"), ("timeFormat", "ms")]).contains("`millis`"));
}
