//! spooldir.

mod archives;
mod late_lines;
mod model;
mod trouble;

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};
use logchute::Event;
use logchute::fs::sim::{Fault, Op};

use crate::rig::{Rig, memory_channel, names, text};

/// The files in the spool, without the source's own.
fn spooled(rig: &Rig) -> Vec<String> {
    names(&rig.disk, "/in").into_iter().filter(|name| !name.contains(".logchute-")).collect()
}

#[test]
fn files_are_read_in_the_set_order_and_renamed() {
    for (order, expected) in [("oldest", "1\n2\n3\n"), ("YOUNGEST", "3\n1\n2\n")] {
        let mut rig = Rig::spooldir(&[("consumeOrder", order)]);
        rig.append("z", "\u{feff}1\r\n2");
        rig.append("empty", "");
        rig.append("a", "3\n");
        rig.append(".hidden", "no\n");
        rig.append("sub/b", "no\n");
        assert_eq!(rig.read(), expected);
        assert_eq!(spooled(&rig), [".hidden", "a.COMPLETED", "empty.COMPLETED", "sub/b", "z.COMPLETED"]);
        assert_eq!(rig.cursors(), 0);
    }
}

#[test]
fn patterns_subdirectories_headers_and_deletion() {
    let mut rig = Rig::spooldir(&[
        ("recursiveDirectorySearch", "true"),
        ("includePattern", r".*\.log"),
        ("ignorePattern", "skip.*"),
        ("deletePolicy", "immediate"),
        ("fileHeader", "true"),
        ("basenameHeader", "true"),
    ]);
    ["sub/a.log", "b.txt", "skip.log", "skipped/c.log"].iter().for_each(|name| rig.append(name, "x\n"));
    assert_eq!(
        rig.events(),
        [Event::new("x").with_header("file", "/in/sub/a.log").with_header("basename", "a.log")]
    );
    assert_eq!(spooled(&rig), ["b.txt", "skip.log", "skipped/c.log"]);
}

#[test]
fn a_reused_name_is_read_and_overwrites_nothing() {
    let mut rig = Rig::spooldir(&[]);
    for contents in ["one\n", "one\n", "two\n"] {
        rig.append("a.log", contents);
        assert_eq!(rig.read(), contents);
    }
    let kept: Vec<_> =
        spooled(&rig).iter().map(|name| rig.disk.read(format!("/in/{name}")).unwrap()).collect();
    assert_eq!(kept, [b"one\n", b"two\n", b"one\n"]);
}

#[test]
fn the_tracker_directory_remembers_files_and_not_only_names() {
    let mut rig = Rig::spooldir(&[("trackingPolicy", "tracker_dir")]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    assert_eq!(spooled(&rig), [".flumespool/a.COMPLETED", "a"]);
    rig.lose_memory();
    assert_eq!(rig.read(), "");
    rig.append("a", "two\n");
    assert_eq!(rig.read(), "two\n");
    rig.write("a", "other\nlines\n");
    assert_eq!((rig.read(), rig.cursors()), ("other\nlines\n".into(), 0));
}

#[test]
fn a_file_that_cannot_be_read_or_renamed_blocks_nothing_and_is_not_repeated() {
    let mut rig = Rig::spooldir(&[]);
    ["closed", "pinned", "fine"].iter().for_each(|name| rig.append(name, name));
    rig.disk.inject(Fault::denied(Op::Open).on("closed"));
    rig.disk.inject(Fault::denied(Op::Rename).on("pinned"));
    assert_eq!((rig.read(), rig.read(), rig.problems()), ("pinned\nfine\n".into(), String::new(), 2));
    rig.stop();
    rig.disk.clear_faults();
    assert_eq!(rig.read(), "closed\n");
    assert_eq!(spooled(&rig), ["closed.COMPLETED", "fine.COMPLETED", "pinned.COMPLETED"]);
}

#[test]
fn a_file_that_is_not_text_in_its_character_set_is_kept() {
    let mut rig = Rig::spooldir(&[("decodeErrorPolicy", "FAIL"), ("deletePolicy", "immediate")]);
    rig.append("bad", b"good\n\xff\nmore\n");
    rig.append("other", "other\n");
    assert_eq!((rig.read(), rig.problems()), ("good\nother\n".into(), 1));
    rig.write("bad", "good\nmended\nmore\n");
    assert_eq!(rig.read(), "mended\nmore\n");
}

#[test]
fn character_sets_and_line_lengths_are_honoured() {
    let settings = [
        ("inputCharset", "ISO-8859-1"),
        ("deserializer.outputCharset", "UTF-16BE"),
        ("deserializer.maxLineLength", "2"),
    ];
    let mut rig = Rig::spooldir(&settings);
    rig.append("a", b"\xfcbc");
    assert_eq!(rig.events(), [Event::new(b"\0\xfc\0b"), Event::new(b"\0c")]);
}

#[test]
fn over_a_memory_channel_a_file_stays_until_its_events_are_delivered() {
    let mut rig = Rig::spooldir(&[("deletePolicy", "immediate"), ("quietPeriod", "0")]);
    rig.append("a", "one\n");
    rig.poll();
    rig.stop();
    rig.poll();
    assert_eq!(spooled(&rig), ["a"]);
    rig.lose_memory();
    assert_eq!(rig.read(), "one\n");
    assert!(spooled(&rig).is_empty());
}

#[test]
fn a_file_that_is_renamed_or_replaced_half_way_is_told_apart() {
    let mut rig = Rig::spooldir(&[("quietPeriod", "0")]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..30));
    rig.poll();
    rig.stop();
    rig.rename("a", "b");
    rig.append("a", text("a", 0..12));
    assert_eq!((rig.read(), rig.cursors()), (text("a", 0..30) + &text("a", 0..12), 0));
}

#[test]
fn a_blob_is_a_whole_file_unless_a_length_is_set() {
    let blob = ("deserializer", "org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder");
    let limited = [blob, ("deserializer.maxBlobLength", "4")];
    for (settings, expected) in [(&[blob][..], "a\r\nbcd\n"), (&limited, "a\r\nb\ncd\n")] {
        let mut rig = Rig::spooldir(settings);
        rig.append("a", "a\r\nbcd");
        assert_eq!(rig.read(), expected);
    }
}

fn avro_file(schema: &str, codec: Codec, values: impl Iterator<Item = Value>) -> Vec<u8> {
    let schema = Schema::parse_str(schema).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for (index, value) in values.enumerate() {
        writer.append_value(value).unwrap();
        if index % 25 == 24 {
            writer.flush().unwrap();
        }
    }
    writer.into_inner().unwrap()
}

#[test]
fn avro_records_come_once_each_across_restarts_inside_a_block() {
    for codec in [Codec::Null, Codec::Snappy, Codec::Deflate(Default::default())] {
        let mut rig = Rig::spooldir(&[("deserializer", "AVRO"), ("quietPeriod", "0")]);
        rig.channel = memory_channel(10);
        rig.append("a", avro_file("\"int\"", codec, (0..60).map(Value::Int)));
        let mut events = Vec::new();
        for _ in 0..10 {
            rig.poll();
            events.extend(rig.take());
            rig.stop();
        }
        // The fingerprint of "int" in Avro's specification tests is 0x7275d51a3f395c8f, written little-endian.
        let record =
            |number: u8| Event::new([number * 2]).with_header("flume.avro.schema.hash", "8f5c393f1ad57572");
        assert_eq!(events, (0..60).map(record).collect::<Vec<_>>());
        assert_eq!(spooled(&rig), ["a.COMPLETED"]);
    }
}

#[test]
fn a_logical_type_does_not_change_a_schemas_hash() {
    let mut rig = Rig::spooldir(&[("deserializer", "AVRO")]);
    rig.append(
        "a",
        avro_file(r#"{"type":"int","logicalType":"date"}"#, Codec::Null, [Value::Date(1)].into_iter()),
    );
    assert_eq!(rig.events()[0].headers.get("flume.avro.schema.hash"), Some("8f5c393f1ad57572"));
}

/// A container file of records that are encoded already.
fn one_block(schema: &str, count: usize, records: &[u8]) -> Vec<u8> {
    let long = |number: usize| [(number << 1) as u8 | 0x80, (number >> 6) as u8 | 0x80, (number >> 13) as u8];
    let header = [b"Obj\x01\x02\x16avro.schema", &long(schema.len())[..], schema.as_bytes(), &[0], &[7; 16]];
    [&header.concat()[..], &long(count), &long(records.len()), records, &[7; 16]].concat()
}

#[test]
fn deeply_nested_avro_records_are_read() {
    let list = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;
    let record = [vec![2; 100], vec![0]].concat();
    let mut rig = Rig::spooldir(&[("deserializer", "avro")]);
    rig.append("a", one_block(list, 2, &record.repeat(2)));
    assert_eq!(rig.events().into_iter().map(|event| event.body).collect::<Vec<_>>(), [&record[..]; 2]);
}

#[test]
fn a_schemas_hash_is_that_of_its_canonical_form() {
    let schema = r#"{"namespace":"a.b","doc":"x","type":"record","name":"R","fields":[
        {"type":{"type":"fixed","size":1,"name":"F","namespace":"c"},"name":"f","aliases":["g"]},
        {"name":"e","type":{"type":"enum","name":"E","symbols":["X","Y"]},"default":"X"},
        {"name":"m","type":{"type":"map","values":{"type":"array","items":["null","R","c.F","E"]}}},
        {"name":"s","type":{"type":"string"}}]}"#;
    let expected = Schema::parse_str(schema).unwrap().fingerprint::<apache_avro::rabin::Rabin>().to_string();
    let mut rig = Rig::spooldir(&[("deserializer", "avro")]);
    rig.append("a", one_block(schema, 1, &[0; 4]));
    assert_eq!(rig.events(), [Event::new([0; 4]).with_header("flume.avro.schema.hash", &expected)]);
}

#[test]
fn names_that_only_java_allows_are_read_and_hashed_as_they_are() {
    let schema = r#"{"type":"record","name":"Größe","namespace":"com.my-co.3m","fields":[
        {"name":"maß","type":{"type":"enum","name":"É","symbols":["ü"]}},{"name":"b","type":"É"}]}"#;
    let mut rig = Rig::spooldir(&[("deserializer", "avro")]);
    rig.append("a", one_block(schema, 1, &[0, 0]));
    assert_eq!(rig.events(), [Event::new([0, 0]).with_header("flume.avro.schema.hash", "b7ffcdc6ea9719e0")]);
}

#[test]
fn a_damaged_avro_file_gives_its_whole_blocks_and_is_kept() {
    let mut rig = Rig::spooldir(&[("deserializer", "avro"), ("deserializer.schemaType", "LITERAL")]);
    let file = avro_file("\"int\"", Codec::Null, (0..30).map(Value::Int));
    rig.append("cut", &file[..file.len() - 1]);
    rig.append("text", "not Avro\n");
    let events = rig.events();
    assert_eq!((events.len(), rig.problems()), (25, 2));
    assert_eq!(events[0].headers.get("flume.avro.schema.literal"), Some("\"int\""));
    assert_eq!(spooled(&rig), ["cut", "text"]);
}

#[test]
fn the_source_rests_when_unreadable_files_fill_a_poll_exactly() {
    let mut rig = Rig::spooldir(&[]);
    (0..256).for_each(|number| rig.append(&format!("closed-{number}"), "x\n"));
    rig.disk.inject(Fault::denied(Op::Open).on("closed"));
    assert_eq!((rig.read(), rig.problems()), (String::new(), 256));
}
