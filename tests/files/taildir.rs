//! taildir: lines, settings and positions.

use logchute::MAX_BODY_BYTES;
use logchute::api::Environment;
use logchute::config::Context;
use logchute::fs::sim::{Fault, Op};
use logchute::internals::parse_flume_positions;

use crate::rig::{Rig, memory_channel, text};

fn written_position(rig: &Rig) -> u64 {
    parse_flume_positions(&rig.disk.read("/state/positions.json").unwrap()).unwrap()[0].pos
}

#[test]
fn an_unfinished_line_waits_for_its_end_also_across_a_restart() {
    let mut rig = Rig::taildir("a", &[("unfinishedLine", "wait")]);
    let long = "x".repeat(5000);
    rig.append("a", "one\ntw");
    assert_eq!(rig.read(), "one\n");
    rig.stop();
    for _ in 0..3 {
        rig.wait_millis(1_000_000);
        rig.append("a", &long);
        assert_eq!(rig.read(), "");
    }
    rig.append("a", "\n");
    assert_eq!(rig.read(), format!("tw{}\n", long.repeat(3)));
}

#[test]
fn bodies_are_bytes_without_marks_or_line_ends() {
    let mut rig = Rig::taildir("a", &[]);
    rig.append("a", b"\xef\xbb");
    assert_eq!(rig.read(), "");
    rig.append("a", b"\xbfone\r\n\xff\0\r\r\n\n");
    let bodies: Vec<_> = rig.events().into_iter().map(|event| event.body).collect();
    assert_eq!(bodies, [&b"one"[..], b"\xff\0\r", b""]);
}

#[test]
fn utf_16_is_read_however_its_writes_are_cut() {
    let bytes: Vec<u8> = "\u{feff}z\u{a0a}ü\r\n😀\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for settings in [&[][..], &[("inputCharset", "UTF-16")]] {
        let (mut rig, mut read) = (Rig::taildir("a", settings), String::new());
        for byte in &bytes {
            rig.append("a", [*byte]);
            read += &rig.read();
            rig.stop();
        }
        assert_eq!(read, "z\u{a0a}ü\n😀\n");
    }
}

#[test]
fn events_get_their_groups_headers_their_file_and_their_offset() {
    let settings = [
        ("headers.g.dc", "east"),
        ("fileHeader", "true"),
        ("fileHeaderKey", "f"),
        ("byteOffsetHeader", "true"),
    ];
    let mut rig = Rig::taildir(r"\w+\.log", &settings);
    rig.append("a.log", "one\r\ntwo\n");
    rig.append("a.logs", "not matched\n");
    let event = |body, offset| {
        let event = logchute::Event::new(body).with_header("dc", "east").with_header("f", "/in/a.log");
        event.with_header("byteoffset", offset)
    };
    assert_eq!(rig.events(), [event("one", "0"), event("two", "5")]);
}

#[test]
fn a_line_over_the_limit_holds_up_only_its_file() {
    let mut rig = Rig::taildir(".*", &[]);
    let largest = vec![b'x'; MAX_BODY_BYTES];
    rig.append("a", [b"first\n", &largest[..], b"\r\n", &largest[..], b"y\nlast\n"].concat());
    rig.append("b", "other\n");
    let sizes: Vec<_> = rig.events().iter().map(|event| event.body.len()).collect();
    assert_eq!((sizes, rig.problems()), (vec![5, MAX_BODY_BYTES, 5], 1));
    rig.stop();
    assert_eq!(written_position(&rig), MAX_BODY_BYTES as u64 + 8);
}

#[test]
fn a_set_line_length_splits() {
    let mut rig = Rig::taildir("a", &[("maxLineLength", "3")]);
    rig.append("a", "abcdefg");
    assert_eq!(rig.read(), "abc\ndef\n");
}

#[test]
fn unreadable_files_are_reported_once_and_block_nothing() {
    let mut rig = Rig::taildir(".*", &[]);
    rig.poll();
    rig.append("closed", "late\n");
    rig.append("old.zip", b"PK\x03\x04\nbinary\n");
    rig.append("open", "early\n");
    rig.disk.inject(Fault::denied(Op::Open).on("closed"));
    assert_eq!((rig.read(), rig.read(), rig.problems()), ("early\n".into(), String::new(), 2));
    rig.disk.clear_faults();
    assert_eq!(rig.read(), "late\n");
}

#[test]
fn a_full_channel_and_short_reads_lose_nothing() {
    let mut rig = Rig::taildir(".*", &[("batchSize", "7")]);
    rig.channel = memory_channel(20);
    rig.disk.inject(Fault::short_reads());
    rig.append("a", text("a", 0..200));
    rig.append("b", text("b", 0..50));
    assert_eq!(rig.read(), text("a", 0..200) + &text("b", 0..50));
}

#[test]
fn a_batch_size_over_the_transaction_capacity_is_clamped() {
    let mut rig = Rig::taildir("a", &[("batchSize", "5000")]);
    rig.append("a", text("a", 0..2500));
    assert!(rig.read() == text("a", 0..2500));
}

#[test]
fn a_file_of_many_chunks_arrives_whole() {
    let mut rig = Rig::taildir("a", &[]);
    let lines: String = (0..900).map(|number| format!("{number}{}\n", "x".repeat(number * 13))).collect();
    rig.append("a", &lines);
    assert!(rig.read() == lines);
}

#[test]
fn max_batch_count_makes_files_take_turns() {
    let mut rig = Rig::taildir(".*", &[("batchSize", "1"), ("maxBatchCount", "2")]);
    rig.append("a", "a1\na2\na3\na4\na5\n");
    rig.append("b", "b1\nb2\nb3\n");
    assert_eq!(rig.read().replace('\n', " "), "a1 a2 b1 b2 a3 a4 b3 a5 ");
}

#[test]
fn a_backlog_takes_turns_with_other_logs_and_keeps_its_successor_waiting() {
    let mut rig = Rig::taildir(r".*\.log", &[("batchSize", "10")]);
    rig.channel = memory_channel(10);
    rig.append("big.log", text("a", 0..100));
    rig.poll();
    rig.rename("big.log", "big.log.1");
    rig.append("big.log", text("a", 100..101));
    rig.append("small.log", "urgent\n");
    let mut read = Vec::new();
    for _ in 0..15 {
        read.extend(rig.take().into_iter().map(|event| String::from_utf8(event.body).unwrap() + "\n"));
        rig.wait_millis(1000);
        rig.poll();
    }
    let urgent = read.iter().position(|line| line == "urgent\n").unwrap();
    read.remove(urgent);
    assert!(urgent <= 30, "it came after {urgent} lines");
    assert_eq!(read.concat(), text("a", 0..101));
}

#[test]
fn skip_to_end_skips_only_what_was_there_at_the_first_start() {
    for restart in [Rig::stop, Rig::lose_memory] {
        let mut rig = Rig::taildir(".*", &[("skipToEnd", "true")]);
        rig.append("a", "old\nha");
        assert_eq!(rig.read(), "");
        restart(&mut rig);
        rig.append("a", "lf\n");
        rig.append("b", "made meanwhile\n");
        assert_eq!(rig.read(), "half\nmade meanwhile\n");
    }
}

#[test]
fn over_a_memory_channel_positions_are_written_only_once_delivered() {
    let mut rig = Rig::taildir("a", &[("writePosInterval", "0")]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.append("a", "two\n");
    rig.poll();
    rig.stop();
    assert_eq!(written_position(&rig), 4);
    rig.lose_memory();
    assert_eq!(rig.read(), "two\n");

    rig.lose_memory();
    rig.write("a", "new\nones\n");
    assert_eq!(rig.read(), "new\nones\n", "the position file knows contents, not only inodes");
}

#[test]
fn a_failed_position_write_keeps_the_previous_positions() {
    for op in [Op::Create, Op::Write, Op::Sync, Op::Rename] {
        let mut rig = Rig::taildir("a", &[("writePosInterval", "0")]);
        rig.append("a", "one\n");
        rig.read();
        rig.disk.inject(Fault::no_space(op).on("/state"));
        rig.append("a", "two\n");
        assert_eq!((rig.read(), written_position(&rig), rig.problems()), ("two\n".into(), 4, 1));
        rig.lose_memory();
        rig.disk.clear_faults();
        assert_eq!(rig.read(), "two\n");
    }
}

#[test]
fn a_deleted_or_damaged_position_file_means_reading_again() {
    let delete = |rig: &Rig| rig.disk.fs().remove_file("/state/positions.json".as_ref()).unwrap();
    let damage = |rig: &Rig| rig.disk.append("/state/positions.json.r1.logchute", "x").unwrap();
    for harm in [delete, damage] {
        let mut rig = Rig::taildir("a", &[]);
        rig.append("a", "one\n");
        rig.read();
        rig.stop();
        rig.lose_memory();
        harm(&rig);
        assert_eq!(rig.read(), "one\n");
    }
}

#[test]
fn cursors_go_when_their_files_do_but_not_while_a_directory_is_unreadable() {
    let mut rig = Rig::taildir(".*", &[]);
    ["a", "b", "c"].iter().for_each(|name| rig.append(name, text(name, 0..2)));
    rig.read();
    let much_later = |rig: &mut Rig| {
        for _ in 0..3 {
            assert_eq!(rig.read(), "");
            rig.wait_millis(3_600_000);
        }
        rig.cursors()
    };
    rig.remove("a");
    assert_eq!(much_later(&mut rig), 2);
    rig.stop();
    rig.remove("b");
    rig.disk.inject(Fault::io_error(Op::Stat).on("/in"));
    assert_eq!(much_later(&mut rig), 2);
    rig.disk.clear_faults();
    assert_eq!(much_later(&mut rig), 1);
}

#[test]
fn mistakes_in_a_group_are_named() {
    let complaint = |pattern: &str| {
        let context = Context::from_pairs([("filegroups", "g"), ("filegroups.g", pattern)]);
        let error = (crate::support::built_in(logchute::source::BUILT_IN, "taildir").build)(
            &context,
            &Environment::new("r1"),
        )
        .err();
        error.or(context.take_warnings().pop()).map(|error| error.message).unwrap_or_default()
    };
    assert!(complaint("/*.log").contains("write `.*`"));
    assert!(complaint("/app*.log").contains("regular expression"));
    assert!(complaint("/").contains("add a pattern"));
    assert!(complaint("/no/[12]/such.log").contains("not as a pattern"));
    assert!(complaint("/.*/such.log").contains("`*` alone"));
    assert!(complaint("").contains("must be set"));
    assert_eq!(complaint(r"/app\d*.*"), "");
}
