//! Files that cannot be read fail `/health`, and files that go away unread are counted.

use logchute::api::Environment;
use logchute::flow::{ChannelProcessor, Link};
use logchute::fs::sim::{Fault, Op};

use crate::rig::{Rig, memory_channel, text};
use crate::support::pollable_source;

#[test]
fn a_file_is_a_stall_for_as_long_as_it_cannot_be_read_or_completed() {
    for op in [Op::Open, Op::Read, Op::Stat, Op::Rename] {
        let mut rig = Rig::spooldir(&[]);
        ["bad", "fine"].iter().for_each(|name| rig.append(name, name));
        rig.disk.inject(Fault::denied(op).on("bad"));
        let early = rig.read();
        let since = rig.environment.stalls.oldest().expect("a stall").0.since;
        assert!(early.contains("fine") && rig.stall().unwrap().contains("/in/bad"), "{op:?}");
        assert_eq!(rig.read(), "");
        assert_eq!(rig.environment.stalls.oldest().unwrap().0.since, since, "{op:?}: a retry is no recovery");
        rig.disk.clear_faults();
        assert_eq!(((early + &rig.read()).len(), rig.stall()), ("bad\nfine\n".len(), None), "{op:?}");
    }
}

#[test]
fn removing_a_stopped_file_ends_its_stall_and_counts_what_was_unread() {
    for restarts in [false, true] {
        let mut rig = Rig::spooldir(&[("decodeErrorPolicy", "FAIL")]);
        rig.append("bad", b"good\n\xff\nmore\n");
        assert_eq!(rig.read(), "good\n");
        assert!(rig.stall().unwrap().contains("/in/bad is not read past byte 5"));
        if restarts {
            rig.stop();
        }
        rig.remove("bad");
        assert_eq!((rig.read(), rig.stall(), rig.lost_bytes(), rig.cursors()), (String::new(), None, 7, 0));
    }
}

#[test]
fn a_file_that_goes_while_it_waits_is_counted_and_one_that_is_renamed_or_open_is_read() {
    let mut rig = Rig::spooldir(&[("quietPeriod", "0")]);
    rig.channel = memory_channel(10);
    ["open", "removed", "renamed"].iter().for_each(|name| rig.append(name, text(name, 0..30)));
    rig.poll();
    ["open", "removed"].iter().for_each(|name| rig.remove(name));
    rig.rename("renamed", "other");
    assert_eq!(rig.read(), text("open", 0..30) + &text("renamed", 0..30));
    assert_eq!((rig.lost_bytes(), rig.cursors()), (30 * 40, 0));
}

#[test]
fn a_file_that_is_overwritten_half_way_counts_its_unread_part() {
    let mut rig = Rig::spooldir(&[("quietPeriod", "0")]);
    rig.channel = memory_channel(10);
    rig.append("a", text("old", 0..30));
    rig.poll();
    rig.write("a", text("new", 0..20));
    assert_eq!((rig.read(), rig.lost_bytes()), (text("old", 0..10) + &text("new", 0..20), 20 * 40));
}

#[test]
fn late_bytes_that_were_seen_are_counted_if_their_file_goes_before_it_is_quiet() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.stop();
    rig.append("a.COMPLETED", "late\n");
    rig.poll();
    rig.remove("a.COMPLETED");
    assert_eq!((rig.read(), rig.lost_bytes()), (String::new(), 5));
}

#[test]
fn removing_a_completed_file_with_the_longest_name_is_no_trouble() {
    let (dir, environment, channel) =
        (tempfile::tempdir().unwrap(), Environment::new("r1"), memory_channel(9));
    let path = dir.path().join("n".repeat(255 - ".COMPLETED".len()));
    std::fs::write(&path, "").unwrap();
    let settings = [("spoolDir", dir.path().to_str().unwrap()), ("quietPeriod", "0")];
    let mut spooldir = pollable_source("spooldir", &settings, &environment);
    let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel)]).unwrap();
    spooldir.start(&intake).unwrap();
    spooldir.poll(&intake).unwrap();
    std::fs::remove_file(path.with_extension("COMPLETED")).unwrap();
    spooldir.poll(&intake).unwrap();
    assert!(environment.stalls.oldest().is_none());
}

#[test]
fn a_failed_sync_of_the_tracker_directory_at_the_start_is_reported() {
    let mut rig = Rig::spooldir(&[]);
    rig.append("a", "one\n");
    assert_eq!(rig.read(), "one\n");
    rig.stop();
    rig.disk.inject(Fault::io_error(Op::SyncDir).on(".flumespool").times(1));
    rig.append("b", "two\n");
    assert_eq!((rig.read(), rig.problems(), rig.stall()), ("two\n".into(), 1, None));
}
