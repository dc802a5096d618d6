//! The `redact` interceptor.

use logchute::Event;
use logchute::api::Environment;
use logchute::interceptor::BUILT_IN;
use serde_json::{Value, json};

use crate::support::{Settings, build, build_error, event, text};

const ALL: Settings = &[("fields", "password,\nUser.SSN"), ("patterns", "card email"), ("mask", "#")];
const KEY: (&str, &str) = ("hashKey", "made up for the test");

fn redacted(settings: Settings<'_>, mut event: Event) -> Event {
    assert!(build(BUILT_IN, "redact", settings, &Environment::new("i1")).unwrap().intercept(&mut event));
    event
}

/// What stands between « and » must give way to the mask, and all else must stay.
#[track_caller]
fn assert_masks(marked: &str) {
    let expected = String::from_iter(
        marked.split(['«', '»']).enumerate().map(|(index, part)| if index % 2 == 0 { part } else { "#" }),
    );
    assert_eq!(text(redacted(ALL, Event::new(marked.replace(['«', '»'], ""))).body), expected);
}

#[test]
fn fields_go_at_any_depth_and_the_rest_stays_as_it_was_written() {
    for marked in [
        r#"{ "a": 1.50, "Password" : "«x\"y»", "password2": "\u00e9", "b": "password", "ssn": "1" }"#,
        r#"[{"all": {"user": [{"n": {}}, {"ssn": "«1»"}], "ssn": "2"}, "user.ssn": "«3»", "password": null}]"#,
        r#"{"pass\u0077ord": "«x»", "password": "«again»"}"#,
        r#"{"log": "{\"user\":{\"ssn\":\"«1»\"},\"inner\":\"{\\\"password\\\":\\\"«x»\\\"}\"}"}"#,
        r#"12:00 it's 5" wide: {"password":"«x»"} and msg="{\"password\":\"«y»\"}" password"#,
        r#"{"msg":"a "quote","password":"«also "one»","n":1}"#,
        r#"msg="login body={\"password\":\"«x»\"}" list="[{\n  \"password\": \"«y»\"}]" {\x22password\x22:\x22«z»\x22}"#,
        r#"{"user":"{\"ssn\":\"«1»\"}","cut":"{\n \"password\": \"«x»\",\n \"note\": \"long te"#,
        r#"{"password":"«x»"... (cut) status=200 {"a":"b"}"#,
        "?q=%7B%22password%22%3A%22«x%21»%22%7D",
        "{\"cut\":\"short\n{\"password\":\"«x»\"}",
    ] {
        assert_masks(marked);
    }
    for (given, expected) in [
        (r#"{"password":{"a":["}"]},"n":-4111111111111111,"o":1}"#, r##"{"password":"#","n":"#","o":1}"##),
        (r#"{"password":12,"x":{"password":"cut sh"#, r##"{"password":"#","x":{"password":"#"##),
        ("4111111111111111", r##""#""##),
    ] {
        assert_eq!(text(redacted(ALL, Event::new(given)).body), expected);
    }
}

#[test]
fn patterns_are_checked() {
    for marked in [
        "«4111111111111111» «4111-1111-1111-1111» 123, pan«378282246310005», 2027 «3782 822463 10005»",
        "«5555 5555 5555 4444» «6011111111111117» «2223003122003222»",
        "4111111111111112 1799064000109 0.4111111111111111 94111111111111111 4111 1111 1111",
        "<«a.b+c@mail.example.org»>, '«zoë@bücher.example»'. ?to=«a%40example.com»&x «4111111111111111@example.com».",
        "{\"amount\":12\nERROR card «4111 1111 1111 1111» ?x=%22«4111111111111111»%22&y=«4111%201111%201111%201111»",
        "アドレスは«ann@example.com»です “«ann@example.com»” to%3A«ann%2Bt%40example.com» \x1b[1;32m«ann@example.com»",
        "0a1b2c3d-4111-1111-1111-1111abcdef01 abcdefab4111111111111111abcdefab git@example.com:a vue@3.min.js",
        "a@b root@localhost pkg@1.2.3 getty@tty1.service logo@2x.png @example.com 100%",
        r#"{"«a@example.com»":"line\n«b\u0040example.com»"}"#,
    ] {
        assert_masks(marked);
    }
}

#[test]
fn headers_are_redacted_too() {
    let headers = |password, to| [("db.password", password), ("to", to), ("timestamp", "1799064000109")];
    let user = |ssn: &str| event("", &[("user", &format!(r#"{{"ssn":"{ssn}"}}"#))]);
    assert_eq!(redacted(ALL, user("1")), user("#"));
    assert_eq!(redacted(ALL, event("", &headers("x", "a@example.com!"))), event("", &headers("#", "#!")));
}

#[test]
fn a_secret_has_one_hash_however_it_is_written_and_that_depends_on_the_key() {
    let body = json!({"password": "A@Example.com", "a": "a%40example.com", "b": "4111 1111 1111 1111", "c": 4111111111111111_u64});
    let hashes = |key| {
        let hashed = redacted(&[ALL, &[("action", "hash"), key]].concat(), Event::new(body.to_string()));
        serde_json::from_slice::<Value>(&hashed.body).unwrap()
    };
    let found = hashes(KEY);
    assert_eq!((&found["password"], &found["b"]), (&found["a"], &found["c"]));
    // printf a@example.com | openssl dgst -sha256 -hmac 'made up for the test'
    assert_eq!(found["a"], "9bdcd6e12328b1ff111de8d62dcb0e81");
    assert_ne!(found["a"], hashes(("hashKey", "another that is made up"))["a"]);
}

#[test]
fn json_stays_valid_and_no_cut_of_it_shows_a_secret() {
    fn draw(rng: &mut fastrand::Rng, depth: u8) -> Value {
        match rng.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => json!(rng.choice(["", "\\", "\"{\"", "é\n]", "4111111111111111", "{\\\""])),
            1 => json!(rng.choice([0.5, -1e300, 4111111111111111.0])),
            2 => {
                json!({ "password": rng.choice([json!("SECRET"), json!({"a": ["SECRET"]}), json!("\\\"SECRET")]) })
            }
            3 => json!(null),
            4 => json!({ "inner": draw(rng, depth - 1) }).to_string().into(),
            5 => json!([draw(rng, depth - 1), draw(rng, depth - 1)]),
            _ => json!({ "a\"": draw(rng, depth - 1), "b": draw(rng, depth - 1) }),
        }
    }
    let redact =
        build(BUILT_IN, "redact", &[ALL, &[("mask", "\"\\")]].concat()[..], &Environment::new("i1")).unwrap();
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let json = json!({ "top": draw(rng, 4) }).to_string().into_bytes();
        for len in [json.len(), rng.usize(..json.len())] {
            let mut event = Event::new(&json[..len]);
            assert!(redact.intercept(&mut event));
            let result = String::from_utf8_lossy(&event.body);
            assert!(!result.contains("SECRET"), "seed {seed}: {result}");
            assert!(
                len < json.len() || serde_json::from_str::<Value>(&result).is_ok(),
                "seed {seed}: {result}"
            );
        }
    }
}

#[test]
fn bytes_around_a_secret_are_not_written_anew() {
    let around = |secret: &[u8]| [br#"{"a":"\u0041\/\xz "#, &b"\xe9 "[..], secret, br#""}"#].concat();
    assert_eq!(redacted(ALL, Event::new(around(b"a@example.com"))).body, around(b"#"));
}

#[test]
fn settings_that_would_leak_are_refused() {
    for (settings, expected) in [
        (&[][..], "has nothing to take out"),
        (&[("patterns", "card"), ("field", "password")], "is not a key of `redact`"),
        (&[("patterns", "cards")], "`cards`"),
        (&[("fields", "users[*].ssn")], "arrays need no index"),
        (&[("fields", "a"), ("action", "hash")], "without a secret key"),
        (&[("fields", "a"), KEY], "must be `hash`"),
    ] {
        let error = build_error(BUILT_IN, "redact", settings);
        assert!(error.contains(expected), "{error}");
    }
}
