//! taildir: what earlier releases stored, and which of several sets of positions counts.

use std::time::{SystemTime, UNIX_EPOCH};

use logchute::Batch;
use logchute::api::{CursorUpdate, Environment, Intake, Status};
use logchute::flow::{ChannelProcessor, Link};
use logchute::internals::parse_flume_positions;

use crate::rig::{Rig, memory_channel, pack, text};
use crate::rotation::INSIDE;
use crate::support::pollable_source;

const POSITIONS: &str = "/state/positions.json";

fn varints(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut number in numbers {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

/// A cursor as the first release stored it.
fn first_bookmark(rig: &Rig, name: &str, offset: usize, rotated: bool) -> Vec<u8> {
    let path = format!("/in/{name}");
    let (found, bytes) = (rig.disk.fs().metadata(path.as_ref()).unwrap(), rig.disk.read(&path).unwrap());
    let checks =
        [&bytes[..offset.min(1024)], &bytes[offset.saturating_sub(4096)..offset]].map(crc32fast::hash);
    let identity = [found.id.inode, nanos(found.created.unwrap()), nanos(found.modified)];
    let place = [offset as u64, checks[0].into(), checks[1].into(), 0, rotated.into()];
    [varints([path.len() as u64]), path.into_bytes(), varints(identity), varints(place)].concat()
}

/// What the first release left after 150 lines of `app.log`: it had cursors at 0 for archives in the pattern.
fn after_the_first_release(in_channel: bool) -> Rig {
    let rig = Rig::taildir(INSIDE, &[]);
    let started = nanos(rig.disk.fs().now());
    rig.write("old/app.log.3.gz", pack("gz", "long ago\n"));
    rig.write("app.log.2.gz", pack("gz", "delivered\n"));
    rig.write("app.log.1", "delivered too\n");
    rig.write("app.log", text("a", 0..200));
    let files = [("app.log.2.gz", 0, true), ("app.log.1", 14, true), ("app.log", 6000, false)];
    let bookmarks =
        (1..).zip(files.map(|(name, offset, rotated)| first_bookmark(&rig, name, offset, rotated)));
    if in_channel {
        let mut cursors: Vec<_> =
            bookmarks.map(|(key, bytes)| CursorUpdate::set(key.to_string(), 1, bytes)).collect();
        cursors.push(CursorUpdate::set("taildir", 1, varints([started])));
        let intake =
            ChannelProcessor::new(&rig.environment, vec![Link::new("c1", rig.channel.clone())]).unwrap();
        intake.put(&Batch::new(), &cursors).unwrap();
    } else {
        let mut companion =
            [b"logchute positions\n\x01".to_vec(), varints([nanos(rig.disk.fs().now())])].concat();
        companion
            .extend(bookmarks.flat_map(|(key, bytes)| [varints([key, bytes.len() as u64]), bytes].concat()));
        companion.extend(crc32fast::hash(&companion).to_le_bytes());
        rig.disk.write("/state/positions.json.r1.logchute", companion).unwrap();
        rig.disk.write(POSITIONS, "[]").unwrap();
    }
    rig
}

#[test]
fn the_first_releases_positions_resume_exactly_and_its_archives_are_not_read() {
    for in_channel in [true, false] {
        let mut rig = after_the_first_release(in_channel);
        assert_eq!(rig.read_for_a_minute(), text("a", 150..200));
        rig.stop();
        assert_eq!((rig.read_for_a_minute(), rig.lost_bytes(), rig.stall()), (String::new(), 0, None));
    }
}

#[test]
fn what_is_rotated_and_packed_during_the_upgrade_is_read() {
    for in_channel in [true, false] {
        let mut rig = after_the_first_release(in_channel);
        rig.rename("app.log.2.gz", "app.log.4.gz");
        rig.pack("app.log.1", "app.log.3.gz");
        rig.pack("app.log", "app.log.2.gz");
        rig.write("app.log.1.gz", pack("gz", "unseen\n"));
        rig.write("app.log", "new\n");
        assert_eq!(rig.read_for_a_minute(), text("a", 150..200) + "unseen\nnew\n");
        assert_eq!(rig.lost_bytes(), 0);
    }
}

#[test]
fn a_run_on_another_channel_overrules_older_cursors() {
    let mut rig = Rig::taildir("a", &[]);
    let channels = [rig.channel.clone(), memory_channel(1000)];
    for round in 0..5 {
        rig.channel = channels[round % 2].clone();
        rig.append("a", text("a", round..round + 1));
        assert_eq!(rig.read(), text("a", round..round + 1));
        rig.stop();
    }
}

#[test]
fn a_restored_channel_is_not_overruled_by_its_own_position_file() {
    let mut rig = Rig::taildir("a", &[]);
    rig.append("a", "before the backup\n");
    rig.read();
    rig.stop();
    let backup = rig.channel.cursors("source:r1").unwrap();
    rig.append("a", "after\n");
    rig.read();
    rig.stop();
    let backup = backup.into_iter().map(|cursor| CursorUpdate { key: cursor.key, value: Some(cursor.value) });
    rig.channel.commit_cursors("source:r1", &backup.collect::<Vec<_>>()).unwrap();
    assert_eq!(rig.read(), "after\n");
}

#[test]
fn a_spell_with_flume_overrules_older_cursors_and_positions() {
    for restart in [|_: &mut Rig| (), Rig::lose_memory] {
        let mut rig = Rig::taildir("a", &[]);
        rig.append("a", "ours\n");
        rig.read();
        rig.stop();
        restart(&mut rig);
        rig.append("a", "read by Flume\n");
        rig.pack("a", "a.1.gz");
        rig.append("a", "and this\nbut not this\n");
        rig.wait_millis(3000);
        rig.disk
            .write(POSITIONS, format!(r#"[{{"inode":{},"pos":9,"file":"/in/a"}}]"#, rig.inode("a")))
            .unwrap();
        assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), ("but not this\n".into(), 0));
    }
}

#[test]
fn two_sources_share_a_position_file() {
    let scratch = tempfile::tempdir().unwrap();
    let (root, barrier) = (scratch.path().to_str().unwrap(), std::sync::Barrier::new(2));
    let positions = format!("{root}/positions");
    let run = |name: &str| {
        let (environment, log) = (Environment::new(name), format!("{root}/{name}"));
        std::fs::write(&log, "line\n").unwrap();
        let settings = [("filegroups", "g"), ("filegroups.g", &log), ("positionFile", &positions)];
        let mut source = pollable_source("taildir", &settings, &environment);
        let channel = memory_channel(100);
        let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel.clone())]).unwrap();
        barrier.wait();
        source.start(&intake).unwrap();
        while source.poll(&intake).unwrap() == Status::Ready {}
        let mut take = channel.start_take();
        assert_eq!(take.fill(10, usize::MAX, std::time::Duration::ZERO).unwrap(), 1);
        take.commit("sink:test", &[]).unwrap();
        source.stop(&intake).unwrap();
        assert_eq!(environment.counters.named("EventReadFail").get(), 0);
    };
    std::thread::scope(|scope| ["r1", "r2"].into_iter().for_each(|name| _ = scope.spawn(move || run(name))));
    let entries = parse_flume_positions(&std::fs::read(&positions).unwrap()).unwrap();
    assert_eq!(entries.iter().map(|entry| entry.pos).collect::<Vec<_>>(), [5, 5]);
}
