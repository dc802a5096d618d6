//! taildir: what cannot be read is a stall, and what is gone is counted.

use logchute::fs::sim::{Fault, Op};

use crate::rig::{PACKINGS, Rig, memory_channel, pack, text};

/// Ten lines of a hundred have been read.
fn held_back() -> Rig {
    let mut rig = Rig::taildir("a", &[("batchSize", "10")]);
    rig.channel = memory_channel(10);
    rig.append("a", text("a", 0..100));
    rig.poll();
    rig
}

#[test]
fn unread_bytes_that_are_cut_off_are_counted_once() {
    for restart in [|_: &mut Rig| (), Rig::stop] {
        let mut rig = held_back();
        restart(&mut rig);
        rig.write("a", "new\n");
        assert_eq!(rig.read_for_a_minute(), text("a", 0..10) + "new\n");
        rig.stop();
        rig.read_for_a_minute();
        assert_eq!(rig.environment.counters.lost_byte_values(), [("file_overwritten", 3600)]);
    }
}

#[test]
fn unread_bytes_of_a_file_that_is_deleted_while_the_source_is_down_are_counted() {
    let mut rig = held_back();
    rig.append("a", text("a", 100..110));
    rig.wait_millis(1000);
    rig.poll();
    rig.stop();
    rig.remove("a");
    assert_eq!(rig.read_for_a_minute(), text("a", 0..10));
    assert_eq!(rig.environment.counters.lost_byte_values(), [("file_deleted", 4000)]);
}

#[test]
fn what_copytruncate_drops_between_its_copy_and_its_cut_is_counted() {
    let mut rig = held_back();
    rig.write("a.1", text("a", 0..90));
    rig.write("a", "");
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), (text("a", 0..90), 400));
}

#[test]
fn a_log_that_vanishes_while_the_source_is_down_is_counted_though_its_length_is_unknown() {
    let mut rig = Rig::taildir("a", &[]);
    rig.append("a", "read\n");
    rig.read();
    rig.stop();
    rig.remove("a");
    rig.read_for_a_minute();
    assert_eq!((rig.environment.counters.named("FilesVanishedCount").get(), rig.lost_bytes()), (1, 0));
}

#[test]
fn a_file_that_cannot_be_read_is_a_stall_until_it_can() {
    for fault in [Fault::denied(Op::Open), Fault::io_error(Op::Read), Fault::io_error(Op::Stat)] {
        let mut rig = Rig::taildir(".*", &[]);
        rig.poll();
        rig.append("closed", "late\n");
        rig.disk.inject(fault.on("closed"));
        assert_eq!(rig.read(), "");
        let since = rig.environment.stalls.oldest().unwrap().0.since;
        rig.read_for_a_minute();
        assert!(rig.stall().unwrap().contains("/in/closed"));
        assert_eq!(rig.environment.stalls.oldest().unwrap().0.since, since);
        rig.disk.clear_faults();
        assert_eq!((rig.read(), rig.stall()), ("late\n".into(), None));
    }
}

#[test]
fn a_stopped_file_is_a_stall_until_it_is_deleted_and_then_a_loss() {
    let mut rig = Rig::taildir("a", &[("decodeErrorPolicy", "FAIL")]);
    rig.append("a", b"good\n\xff\n");
    assert_eq!(rig.read_for_a_minute(), "good\n");
    assert!(rig.stall().unwrap().contains("not read past byte 5"));
    rig.remove("a");
    rig.read_for_a_minute();
    assert_eq!((rig.stall(), rig.lost_bytes()), (None, 2));
}

#[test]
fn a_short_unread_file_that_is_replaced_by_a_longer_copy_is_no_loss() {
    let mut rig = held_back();
    rig.reconfigure(&[("filegroups", "g"), ("filegroups.g", "/in/[ab]"), ("batchSize", "10")]);
    rig.append("b", "one\n");
    rig.poll();
    rig.stop();
    rig.remove("b");
    rig.append("b", "one\n");
    rig.append("b", "two\n");
    assert_eq!((rig.read_for_a_minute().lines().count(), rig.lost_bytes()), (102, 0));
}

#[test]
fn an_archive_that_never_gets_past_its_first_bytes_does_not_hide_a_missing_generation() {
    for packing in PACKINGS {
        for written in [0, 2] {
            let mut rig = held_back();
            rig.stop();
            rig.remove("a");
            rig.write(&format!("a.1.{packing}"), &pack(packing, "")[..written]);
            assert_eq!(rig.read_for_a_minute() + &rig.read_for_a_minute(), text("a", 0..10));
            rig.stop();
            assert_eq!(rig.read_for_a_minute() + &rig.read_for_a_minute(), "");
            assert_eq!((rig.lost_bytes(), rig.stall()), (3600 + written as u64, None), "{packing}");
        }
    }
}

#[test]
fn an_archive_that_yields_nothing_is_no_copy_of_the_log_and_is_read_if_it_is_finished_after_all() {
    for written in [0, 2, 10] {
        let (mut rig, packed) = (Rig::taildir("a", &[]), pack("gz", "unseen\n"));
        rig.poll();
        rig.append("a", "new\n");
        rig.write("a.1.gz", &packed[..written]);
        assert_eq!(rig.read_for_a_minute() + &rig.read_for_a_minute(), "new\n");
        assert_eq!(rig.lost_bytes(), written as u64);
        rig.append("a.1.gz", &packed[written..]);
        assert_eq!(rig.read_for_a_minute(), "unseen\n", "{written}");
    }
}
