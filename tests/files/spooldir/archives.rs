//! Compressed files in the spool.

use std::io::Read;

use apache_avro::Codec;
use apache_avro::types::Value;
use logchute::Event;
use logchute::api::{CursorUpdate, Intake};
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::sim::{Fault, Op};

use super::{avro_file, spooled};
use crate::rig::{PACKINGS, Rig, memory_channel, pack, text};

const AT_ONCE: (&str, &str) = ("quietPeriod", "0");

/// All the events, with a restart whenever the channel is full.
fn with_restarts(rig: &mut Rig) -> Vec<Event> {
    let mut events = Vec::new();
    loop {
        rig.poll();
        rig.stop();
        match rig.take() {
            taken if taken.is_empty() => return events,
            taken => events.extend(taken),
        }
    }
}

fn joined(events: Vec<Event>, separator: &str) -> String {
    events.into_iter().map(|event| String::from_utf8(event.body).unwrap() + separator).collect()
}

#[test]
fn lines_blobs_and_records_come_once_through_restarts_inside_any_archive() {
    let (lines, records) = (text("a", 0..45), avro_file("\"int\"", Codec::Null, (0..60).map(Value::Int)));
    for format in PACKINGS {
        let read = |settings: &[(&str, &str)], contents: &[u8]| {
            let mut rig = Rig::spooldir(&[settings, &[AT_ONCE]].concat());
            rig.channel = memory_channel(10);
            let (first, second) = contents.split_at(101);
            rig.append("any-name", [pack(format, first), pack(format, second)].concat());
            let events = with_restarts(&mut rig);
            assert_eq!((spooled(&rig), rig.cursors()), (vec!["any-name.COMPLETED".into()], 0), "{format}");
            events
        };
        assert_eq!(joined(read(&[], lines.trim_end().as_bytes()), "\n"), lines);
        let blob = [("deserializer", "blob"), ("deserializer.maxBlobLength", "70")];
        assert_eq!(joined(read(&blob, lines.as_bytes()), ""), lines);
        assert_eq!(read(&blob[..1], lines.as_bytes()), [Event::new(&lines[..])]);
        let bodies = read(&[("deserializer", "avro")], &records).into_iter().map(|event| event.body);
        assert!(bodies.eq((0..60).map(|number| [number * 2])), "{format}");
    }
}

#[test]
fn events_larger_than_what_is_unpacked_at_once_stay_whole_through_restarts() {
    let large = |letter: char| letter.to_string().repeat(3 << 20);
    let bodies = [large('a'), "small".into(), large('b')];
    let records =
        avro_file("\"bytes\"", Codec::Null, bodies.iter().map(|body| Value::Bytes(body.clone().into())));
    for (deserializer, contents, count) in [
        ("line", bodies.join("\n").into_bytes(), 3),
        ("avro", records, 3),
        ("blob", bodies.concat().into(), 1),
    ] {
        let mut rig = Rig::spooldir(&[("deserializer", deserializer), AT_ONCE]);
        rig.channel = memory_channel(1);
        rig.append("a.zst", pack("zst", contents));
        let events = with_restarts(&mut rig);
        assert_eq!(events.len(), count, "{deserializer}");
        assert!(events[0].body.ends_with(large(if count == 1 { 'b' } else { 'a' }).as_bytes()));
        assert!(events[count - 1].body.ends_with(large('b').as_bytes()));
    }
}

#[test]
fn a_long_archive_lets_later_files_pass_and_keeps_its_own_order() {
    let mut rig = Rig::spooldir(&[AT_ONCE]);
    let line = |number: usize| format!("{number:03}{}\n", ".".repeat(1 << 18));
    rig.append("long.zst", pack("zst", (0..100).map(line).collect::<String>()));
    rig.append("short", "short\n");
    let starts: Vec<_> =
        rig.events().iter().map(|event| event.body[..3].escape_ascii().to_string()).collect();
    assert!(starts.iter().position(|start| start == "sho").unwrap() < 90);
    assert!(
        starts.into_iter().filter(|start| start != "sho").eq((0..100).map(|number| format!("{number:03}")))
    );
}

#[test]
fn an_archive_that_is_still_being_written_is_kept_and_gives_only_whole_lines() {
    for format in PACKINGS {
        let mut rig = Rig::spooldir(&[]);
        let packed = [pack(format, "one\ntw"), pack(format, "o\nthree")].concat();
        let cut = pack(format, "one\ntw").len() + 5;
        rig.append("a", &packed[..cut]);
        assert_eq!((rig.read(), spooled(&rig)), ("one\n".into(), vec!["a".into()]), "{format}");
        assert!(rig.stall().unwrap().contains("ends too early"));
        rig.append("a", &packed[cut..]);
        assert_eq!((rig.read(), rig.stall()), ("two\nthree\n".into(), None));
        rig.stop();
        rig.append("a.COMPLETED", pack(format, "late\n"));
        assert_eq!(rig.read(), "late\n");
    }
}

#[test]
fn a_damaged_archive_is_kept_and_a_good_copy_is_read_whole() {
    let mut rig = Rig::spooldir(&[("deletePolicy", "immediate")]);
    let (lines, mut stored) = (text("a", 0..300), Vec::new());
    flate2::read::GzEncoder::new(lines.as_bytes(), flate2::Compression::none())
        .read_to_end(&mut stored)
        .unwrap();
    let mut damaged = stored.clone();
    damaged[4010] ^= 1;
    rig.append("a.gz", damaged);
    rig.append("b", "b\n");
    assert_eq!((rig.events().len(), spooled(&rig)), (301, vec!["a.gz".into()]));
    rig.stop();
    assert_eq!(rig.read(), "");
    assert!(rig.stall().unwrap().contains("damaged"));
    rig.write("a.gz", stored);
    assert_eq!((rig.read(), rig.stall(), rig.lost_bytes()), (lines, None, 0));
}

#[test]
fn a_file_that_is_compressed_in_the_spool_is_not_read_twice() {
    let compress = |rig: &Rig, name: &str| {
        rig.append(&format!("{name}.gz"), pack("gz", rig.disk.read(format!("/in/{name}")).unwrap()));
        rig.remove(name);
    };
    for (policy, name) in [("rename", "a.COMPLETED"), ("tracker_dir", "a")] {
        let mut rig = Rig::spooldir(&[("trackingPolicy", policy)]);
        rig.append("a", text("a", 0..30));
        assert_eq!(rig.read(), text("a", 0..30));
        rig.stop();
        rig.append(name, "late\n");
        compress(&rig, name);
        rig.append("older.COMPLETED.xz", pack("xz", "delivered long ago\n"));
        assert_eq!((rig.read(), rig.read()), ("late\n".into(), String::new()), "{policy}");
    }

    let mut rig = Rig::spooldir(&[AT_ONCE]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..30));
    rig.poll();
    rig.stop();
    compress(&rig, "a");
    assert_eq!((rig.read(), rig.lost_bytes()), (text("a", 0..30), 0));
}

#[test]
fn a_marked_archive_is_not_read_again() {
    let mut rig = Rig::spooldir(&[("trackingPolicy", "tracker_dir")]);
    rig.append("a.gz", pack("gz", "one\n"));
    assert_eq!(rig.read(), "one\n");
    rig.lose_memory();
    assert_eq!(rig.read(), "");
}

#[test]
fn unpacking_can_be_switched_off() {
    let mut rig = Rig::spooldir(&[("deserializer", "blob"), ("decompress", "false")]);
    rig.append("a.gz", pack("gz", "one\n"));
    assert_eq!(rig.events(), [Event::new(pack("gz", "one\n"))]);
}

/// A cursor or marker of version 1, after the first `offset` bytes of a file of less than 1 KiB.
fn version_1(rig: &Rig, name: &str, offset: usize) -> Vec<u8> {
    let path = format!("/in/{name}");
    let check = crc32fast::hash(&rig.disk.read(&path).unwrap()[..offset]).into();
    let mut bytes = [&[path.len() as u8], path.as_bytes()].concat();
    for mut number in [rig.inode(name), 0, 0, offset as u64, check, check, 0, 0] {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}

#[test]
fn cursors_and_markers_of_version_1_hold_also_for_archives_that_were_sent_packed() {
    let mut rig = Rig::spooldir(&[("deserializer", "blob"), ("trackingPolicy", "tracker_dir")]);
    let packed = pack("gz", "contents");
    ["half.gz", "marked.gz", "unread.gz"].iter().for_each(|name| rig.append(name, &packed));
    rig.append("plain", "sent, and the rest");
    let marker = [vec![1], version_1(&rig, "marked.gz", packed.len())].concat();
    rig.write(".flumespool/marked.gz.COMPLETED", marker);
    let intake = ChannelProcessor::new(&rig.environment, vec![Link::new("c1", rig.channel.clone())]).unwrap();
    let cursors = [("half.gz", 12), ("plain", 6)]
        .map(|(name, offset)| CursorUpdate::set(format!("spool-{name}"), 1, version_1(&rig, name, offset)));
    intake.put(&Default::default(), &cursors).unwrap();
    assert_eq!(rig.events(), [&packed[12..], b"contents", b"and the rest"].map(Event::new));
    assert_eq!(rig.cursors(), 0);
}

#[test]
fn a_packed_tar_archive_is_kept_and_not_taken_for_lines() {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(4);
    tar.append_data(&mut header, "a.log", &b"one\n"[..]).unwrap();
    let mut rig = Rig::spooldir(&[]);
    rig.append("a.tar.gz", pack("gz", tar.into_inner().unwrap()));
    assert_eq!((rig.read(), spooled(&rig)), (String::new(), vec!["a.tar.gz".into()]));
    assert!(rig.stall().unwrap().contains("tar archive"));
}

#[test]
fn an_archive_that_cannot_be_renamed_is_unpacked_once() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a.gz", pack("gz", "one\n"));
    rig.disk.inject(Fault::denied(Op::Rename).on("a.gz"));
    assert_eq!(rig.read(), "one\n");
    rig.stop();
    rig.disk.clear_faults();
    rig.disk.inject(Fault::io_error(Op::Read).on("a.gz").within(12..20));
    assert_eq!((rig.read(), spooled(&rig)), (String::new(), vec!["a.gz.COMPLETED".into()]));
}

#[test]
fn a_completed_file_that_cannot_be_followed_into_its_archive_is_left_alone() {
    let as_it_is = [("deserializer", "blob"), ("decompress", "false")];
    for (settings, bytes) in [(&[][..], pack("gz", "one\n")), (&as_it_is, b"one".to_vec())] {
        let mut rig = Rig::spooldir(settings);
        rig.append("a", &bytes);
        assert_eq!(rig.read(), "one\n");
        rig.wait_millis(3_600_000);
        rig.append("a.COMPLETED.xz", pack("xz", &bytes));
        rig.remove("a.COMPLETED");
        assert_eq!((rig.events(), rig.lost_bytes(), rig.problems()), (vec![], 0, 0));
    }
}
