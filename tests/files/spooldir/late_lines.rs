//! What is written to a spooled file after it was read.

use std::io::Write;
use std::path::Path;

use logchute::fs::Open;
use logchute::fs::sim::{Crash, Fault, Op};

use super::{avro_file, spooled};
use crate::rig::{Rig, memory_channel, names, text};
use crate::support::{Agent, pollable_source, read_output};

const DELETE: (&str, &str) = ("deletePolicy", "immediate");
const HOUR: u64 = 3_600_000;

/// The files that wait for their deletion under a hidden name.
fn held(rig: &Rig) -> Vec<String> {
    names(&rig.disk, "/in").into_iter().filter(|name| name.starts_with(".logchute-")).collect()
}

#[test]
fn any_number_of_completed_files_may_grow_at_any_time() {
    for restarts in [false, true] {
        let mut rig = Rig::spooldir(&[]);
        (0..100).for_each(|number| rig.append(&format!("f{number:03}"), "first\n"));
        assert_eq!(rig.read(), "first\n".repeat(100));
        for round in ["late", "later"] {
            rig.wait_millis(24 * HOUR);
            rig.poll();
            if restarts {
                rig.stop();
                rig.lose_memory();
            }
            (0..100).for_each(|at| rig.append(&format!("f{at:03}.COMPLETED"), text(round, at..at + 1)));
            assert_eq!(rig.read(), text(round, 0..100));
        }
        assert_eq!((rig.read(), rig.cursors(), spooled(&rig).len()), (String::new(), 0, 100));
    }
}

#[test]
fn late_lines_come_once_through_restarts_and_name_their_file_as_before() {
    let mut rig = Rig::spooldir(&[("basenameHeader", "true"), ("quietPeriod", "0")]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..1));
    assert_eq!(rig.read(), text("a", 0..1));
    rig.append("a.COMPLETED", text("a", 1..45));
    let mut lines = String::new();
    for _ in 0..10 {
        rig.poll();
        rig.stop();
        for event in rig.take() {
            assert_eq!(event.headers.get("basename"), Some("a"));
            lines += &(String::from_utf8(event.body).unwrap() + "\n");
        }
    }
    assert_eq!(lines, text("a", 1..45));
}

#[test]
fn over_a_memory_channel_late_lines_are_read_again_until_they_are_delivered() {
    let mut rig = Rig::spooldir(&[("quietPeriod", "0")]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.append("a.COMPLETED", "two\n");
    rig.poll();
    rig.lose_memory();
    assert_eq!(rig.read(), "two\n");
}

#[test]
fn a_file_to_delete_stays_within_reach_of_its_writer_through_a_restart() {
    let mut rig = Rig::spooldir(&[DELETE]);
    rig.append("a", "on");
    let writer = rig.disk.fs().open("/in/a".as_ref(), Open::Write).unwrap();
    rig.poll();
    writer.write_all_at(b"e\n", 2).unwrap();
    assert_eq!((rig.read(), spooled(&rig)), ("one\n".into(), vec![]));
    writer.write_all_at(b"two\n", 4).unwrap();
    assert_eq!((rig.read(), rig.cursors()), ("two\n".into(), 0));
    rig.stop();
    rig.wait_millis(HOUR);
    writer.write_all_at(b"three\n", 8).unwrap();
    drop(writer);
    rig.wait_millis(HOUR);
    assert_eq!((rig.read(), held(&rig)), ("three\n".into(), vec![]));
}

#[test]
fn files_to_delete_never_fill_the_disk() {
    let mut rig = Rig::spooldir(&[DELETE]);
    rig.append("a", text("a", 0..100));
    rig.disk.fill();
    assert_eq!((rig.read(), held(&rig)), (text("a", 0..100), vec![]));
}

#[test]
fn a_hidden_file_whose_record_is_gone_is_read_again_and_not_left_behind() {
    let mut rig = Rig::spooldir(&[DELETE]);
    rig.append("a", "one\n");
    assert_eq!((rig.read(), held(&rig).len()), ("one\n".into(), 1));
    rig.stop();
    rig.remove(".flumespool/.logchute-r1.completed");
    rig.wait_millis(HOUR);
    assert_eq!((rig.read(), held(&rig)), ("one\n".into(), vec![]));
}

#[test]
fn late_avro_blocks_and_late_bytes_of_a_blob_are_read() {
    let values = || (0..30).map(apache_avro::types::Value::Int);
    let file = avro_file("\"int\"", apache_avro::Codec::Null, values());
    // The last block has a count, a size, five records of one byte, and a marker.
    let (first, last) = file.split_at(file.len() - 23);
    for (deserializer, counts) in [("avro", [25, 5]), ("blob", [1, 1])] {
        let mut rig = Rig::spooldir(&[("deserializer", deserializer)]);
        rig.append("a", first);
        assert_eq!(rig.events().len(), counts[0]);
        rig.append("a.COMPLETED", last);
        assert_eq!(rig.events().len(), counts[1]);
    }
}

#[test]
fn a_completed_file_that_grows_for_minutes_is_followed_however_many_files_pass() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", text("a", 0..1));
    assert_eq!(rig.read(), text("a", 0..1));
    for number in 1..200 {
        rig.append("a.COMPLETED", text("a", number..number + 1));
        rig.append(&format!("empty-{number}"), "");
        rig.wait_millis(500);
        rig.poll();
    }
    assert_eq!(rig.read(), text("a", 1..200));
}

#[test]
fn a_late_addition_that_grows_behind_a_full_channel_is_read_to_its_end() {
    let mut rig = Rig::spooldir(&[("batchSize", "5")]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..1));
    assert_eq!(rig.read(), text("a", 0..1));
    rig.append("a.COMPLETED", text("a", 1..30));
    rig.wait_millis(1000);
    rig.poll();
    rig.append("a.COMPLETED", text("a", 30..40));
    assert_eq!(rig.read() + &rig.read(), text("a", 1..40));
}

#[test]
fn a_completed_file_that_is_overwritten_is_read_from_its_start() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.write("a.COMPLETED", "something else\n");
    assert_eq!((rig.read(), spooled(&rig)), ("something else\n".into(), vec!["a.COMPLETED".into()]));
}

#[test]
fn late_lines_are_read_though_the_completed_file_is_removed_at_once() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.append("a.COMPLETED", "two\n");
    rig.remove("a.COMPLETED");
    assert_eq!((rig.read(), rig.cursors(), rig.lost_bytes()), ("two\n".into(), 0, 0));
}

#[test]
fn files_that_others_completed_are_left_alone() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a.COMPLETED", "delivered by Flume\n");
    assert_eq!(rig.read(), "");
}

#[test]
fn the_list_of_completed_files_outlasts_its_removal_and_failed_writes() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", "a\n");
    assert_eq!(rig.read(), "a\n");
    rig.remove(".flumespool/.logchute-r1.completed");
    rig.disk.inject(Fault::io_error(Op::Write).on(".flumespool"));
    rig.append("b", "b\n");
    assert_eq!(rig.read(), "b\n");
    assert!(rig.stall().unwrap().contains(".logchute-r1.completed"));
    rig.disk.clear_faults();
    assert_eq!((rig.read(), rig.stall(), rig.cursors()), (String::new(), None, 0));
    rig.stop();
    ["a.COMPLETED", "b.COMPLETED"].iter().for_each(|name| rig.append(name, "late\n"));
    assert_eq!(rig.read(), "late\nlate\n");
}

#[test]
fn the_list_of_completed_files_shrinks_with_the_spool() {
    let mut rig = Rig::spooldir(&[]);
    let list_len = |rig: &Rig| rig.disk.read("/in/.flumespool/.logchute-r1.completed").unwrap().len();
    (0..300).for_each(|number| rig.append(&format!("f{number}"), "x\n"));
    rig.read();
    let full = list_len(&rig);
    (1..300).for_each(|number| rig.remove(&format!("f{number}.COMPLETED")));
    rig.read();
    assert!(list_len(&rig) < full / 100);
    assert_eq!(rig.lost_bytes(), 0);
}

/// The power fails before each operation of a run that completes a file, and the file then grows.
#[test]
fn a_crash_while_a_file_is_completed_neither_hides_nor_repeats_its_lines() {
    use std::sync::{Arc, Mutex};

    use logchute::api::{Channel, Environment, Status};
    use logchute::channel::file::Options;
    use logchute::flow::{ChannelProcessor, Link};
    use logchute::fs::sim::SimDisk;

    let run = |disk: &SimDisk, policy| {
        let mut options = Options::new("/channel");
        (options.fs, options.background, options.minimum_required_space) = (disk.fs(), false, 0);
        let channel = Arc::new(logchute::FileChannel::open_with(options).unwrap());
        let environment = Environment::on("r1", disk.fs());
        let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel.clone())]).unwrap();
        let settings = [("spoolDir", "/in"), ("quietPeriod", "0"), ("deletePolicy", policy)];
        let mut source = pollable_source("spooldir", &settings, &environment);
        source.start(&intake).unwrap();
        for _ in 0..3 {
            while source.poll(&intake).unwrap() == Status::Ready {}
        }
        source.stop(&intake).unwrap();
        assert_eq!(environment.counters.lost_byte_values(), []);
        Channel::stats(&*channel).events
    };
    let grow = |disk: &SimDisk| {
        let name = names(disk, "/in").into_iter().find(|name| !name.starts_with(".flumespool")).unwrap();
        disk.append(Path::new("/in").join(name), "late\n").unwrap();
    };
    for policy in ["never", "immediate"] {
        let (disk, moments) = (SimDisk::new(1), Arc::new(Mutex::new(Vec::new())));
        disk.append("/in/a", "one\n").unwrap();
        for lines in 1..=2 {
            disk.sync_all();
            let seen = Arc::clone(&moments);
            disk.observe(move |operation, fork| seen.lock().unwrap().push((operation.to_string(), fork)));
            assert_eq!(run(&disk, policy), lines);
            disk.stop_observing();
            for (variant, (operation, moment)) in moments.lock().unwrap().drain(..).enumerate() {
                let image = moment.image(Crash::PowerCut, variant as u64);
                grow(&image);
                assert_eq!(run(&image, policy), lines + 1, "{policy}, before {operation}");
            }
            grow(&disk);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_real_writer_keeps_its_file_and_its_unfinished_line_until_it_closes() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    std::fs::create_dir(dir.join("in")).unwrap();
    let config = "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory
        a1.sources.r1.type = spooldir\na1.sources.r1.channels = c1\na1.sources.r1.spoolDir = in
        a1.sources.r1.deletePolicy = immediate\na1.sources.r1.quietPeriod = 0\na1.sources.r1.pollDelay = 10
        a1.sinks.k1.type = file_roll\na1.sinks.k1.channel = c1\na1.sinks.k1.sink.directory = out";
    let wait_for = |agent: &Agent, expected: &str| {
        agent.wait_until(expected, || read_output(&dir.join("out")) == expected.as_bytes());
    };
    let mut writer = std::fs::File::create(dir.join("in/a")).unwrap();
    writer.write_all(b"one\n").unwrap();
    let agent = Agent::start(dir, config);
    agent.wait_until("the file has left the spool", || !dir.join("in/a").exists());
    agent.stop();

    writer.write_all(b"two\nthr").unwrap();
    let agent = Agent::start(dir, config);
    wait_for(&agent, "one\ntwo\n");
    writer.write_all(b"ee").unwrap();
    drop(writer);
    wait_for(&agent, "one\ntwo\nthree\n");
    let is_file = |entry: std::io::Result<std::fs::DirEntry>| entry.unwrap().path().is_file();
    agent.wait_until("the file is deleted", || !std::fs::read_dir(dir.join("in")).unwrap().any(is_file));
}

#[test]
fn a_hidden_file_whose_directory_is_renamed_is_not_read_again() {
    let mut rig = Rig::spooldir(&[DELETE, ("recursiveDirectorySearch", "true")]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    let (name, moved) = (held(&rig).remove(0), Path::new("/in/sub"));
    rig.disk.fs().create_dir(moved, logchute::fs::Privacy::Umask).unwrap();
    rig.rename(&name, &format!("sub/{name}"));
    rig.append(&format!("sub/{name}"), "two\n");
    assert_eq!(rig.read(), "two\n");
    rig.wait_millis(HOUR);
    assert_eq!((rig.read(), names(&rig.disk, "/in/sub")), (String::new(), vec![]));
}
