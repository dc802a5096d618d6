//! The `avro` serializer writes what Java's Avro can read back, and nothing else.

use crate::Event;
use crate::config::Context;
use crate::sink::serializer::{EncodeError, Serializer};

const LITERAL: &str = "flume.avro.schema.literal";
const URL: &str = "flume.avro.schema.url";

/// The file that holds only this event.
fn write_with(settings: &[(&str, &str)], event: &Event) -> Result<Vec<u8>, String> {
    let context = Context::from_pairs(settings.iter().copied().chain([("serializer", "avro")]));
    let (mut encoder, mut out) = (Serializer::read(&context).unwrap(), Vec::new());
    match encoder.push(event.view(), &mut out) {
        Err(EncodeError::Invalid(reason)) => return Err(reason),
        other => other.unwrap(),
    }
    encoder.end_take(&mut out).unwrap();
    assert!(out[..out.len() - 16].ends_with(&event.body));
    Ok(out)
}

fn write(schema: &str, body: &[u8]) -> Result<Vec<u8>, String> {
    write_with(&[], &Event::new(body).with_header(LITERAL, schema))
}

fn holds(file: &[u8], text: &str) -> bool {
    file.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Each line is `reads` or `fails`, a record in hex and a schema. The verdicts are those of Avro 1.11.0.
#[test]
fn a_record_is_written_if_java_can_read_it() {
    let mut wrong = Vec::new();
    for line in include_str!("cases.txt").lines() {
        let [verdict, hex, schema] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let body: Vec<u8> = (1..hex.len()).step_by(2).map(byte).collect();
        let written = write(schema, &body);
        if written.is_ok() != (verdict == "reads") {
            wrong.push(format!("{line}: {:?}", written.err()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn nested(depth: usize) -> String {
    (0..depth).fold(r#""null""#.to_owned(), |inner, n| {
        format!(r#"["int",{{"type":"record","name":"R{n}","fields":[{{"name":"f","type":{inner}}}]}}]"#)
    })
}

#[test]
fn deeply_nested_records_are_written() {
    for depth in [16, 100] {
        write(&nested(depth), &vec![2; depth]).unwrap();
    }
    let list = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;
    write(list, &[vec![2; 10_000], vec![0]].concat()).unwrap();
}

#[test]
fn endless_schemas_and_records_are_refused() {
    assert!(write(&nested(300), &[0]).unwrap_err().contains("nests"));
    let endless = r#"{"type":"record","name":"A","fields":[{"name":"a","type":"A"}]}"#;
    write(endless, &[0; 100]).unwrap_err();
    let most = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    write(r#"{"type":"array","items":"null"}"#, &most).unwrap_err();
}

#[test]
fn comments_stay_out_of_the_files_schema() {
    let file = write("/* one */ {\"type\": \"int\", // two\n \"doc\": \"a\\\"//b\"}", &[2]).unwrap();
    assert!(!holds(&file, "one") && !holds(&file, "two") && holds(&file, "//b"));
}

#[test]
fn a_url_header_names_a_local_schema_and_outranks_the_others() {
    let dir = tempfile::tempdir().unwrap();
    let [named, configured] =
        ["a b.avsc", "other.avsc"].map(|name| dir.path().join(name).display().to_string());
    std::fs::write(&named, r#""long""#).unwrap();
    std::fs::write(&configured, r#""int""#).unwrap();
    let escaped = named.replace(' ', "%20");
    for url in
        [format!("file://{escaped}"), format!("FILE:{named}"), format!("file://localhost{escaped}"), named]
    {
        let event = Event::new([2]).with_header(URL, &url);
        for event in [event.clone(), event.with_header(LITERAL, r#""int""#)] {
            let file = write_with(&[("serializer.schemaURL", &configured)], &event).unwrap();
            assert!(holds(&file, "long"), "{url}");
        }
    }
}

#[test]
fn a_url_header_reveals_only_a_schema_and_never_waits() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    std::fs::write(path("token"), r#"{"type":"hunter2"}"#).unwrap();
    std::fs::write(path("huge"), " ".repeat(1 << 20) + r#""long""#).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path("pipe")).status().unwrap().success());
    for name in ["token", "huge", "pipe", "missing", ""] {
        let event = Event::new([2]).with_header(URL, &format!("file://{}", path(name).display()));
        let reason = write_with(&[], &event).unwrap_err();
        assert!(reason.contains(URL) && !reason.contains("hunter2"), "{reason}");
    }
}

#[test]
fn a_url_header_makes_no_connection() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    for scheme in ["http", "hdfs", "file"] {
        let url = format!("{scheme}://{}/a.avsc", server.local_addr().unwrap());
        let event = Event::new([2]).with_header(URL, &url);
        assert!(write_with(&[], &event).unwrap_err().contains("this host"));
        write_with(&[], &event.with_header(LITERAL, r#""long""#)).unwrap();
    }
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn local_copies_stand_for_urls_and_lead_nowhere_else() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name).display().to_string();
    std::fs::create_dir_all(path("all/v 1")).unwrap();
    std::fs::write(path("all/v 1/a.avsc"), r#""long""#).unwrap();
    std::fs::write(path("one"), r#""int""#).unwrap();
    let [all, one] = [format!("hdfs://nn/s/ {}", path("all")), format!("hdfs://nn/s/b?v=2  {}", path("one"))];
    let settings = [("serializer.localSchemas.a", &*all), ("serializer.localSchemas.b", &*one)];
    let write = |url: &str| write_with(&settings, &Event::new([2]).with_header(URL, url));
    assert!(holds(&write("hdfs://nn/s/v%201/a.avsc").unwrap(), "long"));
    assert!(holds(&write("hdfs://nn/s/b?v=2").unwrap(), "int"));
    for rest in ["/../one", "/%2e%2e%2fone", &format!("/{}", path("one")), "v 1/a.avsc"] {
        assert!(
            write(&format!("hdfs://nn/s{rest}")).unwrap_err().contains("serializer.localSchemas"),
            "{rest}"
        );
    }
    assert!(write("hdfs://nn/s/missing").unwrap_err().contains(URL));
    let configured = [settings[0], ("serializer.schemaURL", "hdfs://nn/s/v%201/a.avsc")];
    assert!(holds(&write_with(&configured, &Event::new([2])).unwrap(), "long"));
}

#[test]
fn no_event_is_blamed_for_a_missing_copy_or_a_passing_error() {
    let settings = [("serializer", "avro"), ("serializer.localSchemas.a", "hdfs://nn/s /no/such/directory")];
    let mut encoder = Serializer::read(&Context::from_pairs(settings)).unwrap();
    let event = Event::new([2]).with_header(URL, "hdfs://nn/s/a.avsc");
    assert!(matches!(encoder.push(event.view(), &mut Vec::new()), Err(EncodeError::Outage(_))));
    use rustix::io::Errno;
    let errors = [Errno::IO, Errno::MFILE, Errno::NOENT, Errno::ACCESS, Errno::LOOP];
    assert_eq!(
        errors.map(|errno| super::location::may_pass(&errno.into())),
        [true, true, false, false, false]
    );
}
