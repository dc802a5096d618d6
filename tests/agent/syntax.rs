//! Java's properties syntax, and `${...}`.

use std::collections::BTreeMap;

use logchute::agent::{Configuration, Registry};
use logchute::config::Properties;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn pairs(bytes: impl AsRef<[u8]>) -> Vec<(String, String)> {
    let entries = Properties::parse("f", bytes.as_ref()).unwrap().entries;
    entries.into_iter().map(|property| (property.key, property.value)).collect()
}

#[test]
fn lines_mean_what_they_mean_to_java() {
    for (text, key, value) in [
        ("a=b", "a", "b"),
        ("  a : b c ", "a", "b c "),
        ("a\tb", "a", "b"),
        ("a = = b", "a", "= b"),
        ("a", "a", ""),
        (r"a\ b\=c = d:e", "a b=c", "d:e"),
        ("a = b \\\n    c\\\r\n\t#d", "a", "b c#d"),
        ("a = b\\", "a", "b"),
        ("# comment \\\n! another\na = b\\\\\n", "a", "b\\"),
        (r"a = \t\n\u00e9\ud83d\ude00\d", "a", "\t\né😀d"),
        ("a = 日本", "a", "日本"),
    ] {
        assert_eq!(pairs(text), [(key.into(), value.into())], "{text:?}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "a = 1\nb = é\n";
    let utf16: Vec<u8> = "\u{feff}a = 1\r\nb = é".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let foreign_comment = [b"# \xd7\xa2\xca\\\n", clean.as_bytes()].concat();
    let texts = ["\u{feff}a = 1\r\nb = é\r\n", "a = 1\rb = é", "\u{a0}a\u{a0}= 1\n\u{feff}b = é"];
    for saved in texts.map(Vec::from).into_iter().chain([utf16, foreign_comment]) {
        assert_eq!(pairs(&saved), pairs(clean), "{}", saved.escape_ascii());
    }
}

#[test]
fn what_cannot_be_read_is_an_error_at_its_line() {
    for (bytes, message) in [
        (&b"a = 1\\\n2\nb = caf\xe9"[..], "f:3: b: the value is not UTF-8"),
        (b"\r\n\r\na = C:\\users", "f:3: a: `\\u` needs four hex digits"),
        (b"a = \\ud83d", "f:1: a: a `\\u` escape is half"),
        (b"a\0=\0", "f:1: this is not UTF-8"),
    ] {
        let error = Properties::parse("f", bytes).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

/// What `value` expands to, as the message about an unknown type shows it; or the finding about it.
fn expand(value: &str, more: &str) -> String {
    let text = format!("a1.channels = c1\na1.channels.c1.type = <{value}>\n{more}");
    let system = BTreeMap::from([("site".into(), "east".into())]);
    let configuration = Configuration::parse("f", text).unwrap().with_system_properties(system);
    let report = configuration.check(&Registry::default(), None);
    let message = &report.errors.iter().chain(&report.warnings).next().unwrap().message;
    message.split(['<', '>']).nth(1).unwrap_or(message).to_owned()
}

#[test]
fn references_are_expanded() {
    for (value, expanded) in [
        ("${env:CARGO_PKG_NAME}/${CARGO_PKG_NAME}", "logchute/logchute"),
        ("${sys:site}", "east"),
        ("${env:LOGCHUTE_UNSET:-${sys:site}}", "east"),
        ("${base}/x", "/var/east/x"),
        ("$${sys:site} ${header:int} ${", "${sys:site} ${header:int} ${"),
    ] {
        assert_eq!(expand(value, "base = /var/${sys:site}"), expanded);
    }
    assert!(expand("${env:LOGCHUTE_UNSET}", "").contains("LOGCHUTE_UNSET is not set"));
}

#[test]
fn references_that_never_end_are_refused() {
    let laughs: String =
        (0..7).map(|n| format!("k{n} = {}\n", format!("${{k{}}}", n + 1).repeat(50))).collect();
    for more in ["k0 = ${k0}", &laughs] {
        assert!(expand("${k0}", more).contains("cycle"));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_survives_escaping(value: String) {
        let escaped: String = value.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        prop_assert_eq!(pairs(format!("key = {escaped}")), [("key".to_owned(), value)]);
    }
}
