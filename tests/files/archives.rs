//! taildir: generations that have been packed.

use crate::real_rig::RealRig;
use crate::rig::{PACKINGS, Rig, memory_channel, pack, text};
use crate::rotation::{INSIDE, OUTSIDE, in_every_setting};

#[test]
fn the_rest_of_a_packed_generation_and_unseen_ones_are_read_in_order() {
    for packing in PACKINGS {
        in_every_setting(|rig, lines| {
            rig.append("app.log", text("a", lines..lines + 3));
            rig.pack("app.log", &format!("app.log.2.{packing}"));
            rig.append("app.log", "b\nunfinished");
            rig.pack("app.log", &format!("app.log.1.{packing}"));
            rig.append("app.log", "c\n");
            assert_eq!(rig.read(), text("a", lines..lines + 3) + "b\nunfinished\nc\n");
            assert_eq!((rig.read_for_a_minute(), rig.lost_bytes(), rig.problems()), (String::new(), 0, 0));
        });
    }
}

#[test]
fn an_archive_is_not_read_while_it_is_written_nor_beside_its_original() {
    in_every_setting(|rig, _| {
        rig.rename("app.log", "app.log.1");
        rig.append("app.log", "b\n");
        assert_eq!(rig.read(), "b\n");
        let packed = pack("gz", rig.disk.read("/in/app.log.1").unwrap());
        for len in [0, 2, 20, packed.len() - 1, packed.len()] {
            rig.write("app.log.1.gz", &packed[..len]);
            assert_eq!(rig.read(), "");
        }
        assert_eq!(rig.read_for_a_minute(), "");
        rig.remove("app.log.1");
        assert_eq!((rig.read_for_a_minute(), rig.lost_bytes(), rig.stall()), (String::new(), 0, None));
    });
}

#[test]
fn an_archive_that_is_unpacked_or_packed_anew_is_not_read_again() {
    in_every_setting(|rig, lines| {
        rig.pack("app.log", "app.log.1.gz");
        rig.append("app.log", "b\n");
        assert_eq!(rig.read(), "b\n");
        rig.write("app.log.1", text("a", 0..lines));
        assert_eq!(rig.read(), "");
        rig.remove("app.log.1.gz");
        assert_eq!(rig.read(), "");
        rig.pack("app.log.1", "app.log.1.xz");
        assert_eq!(rig.read_for_a_minute(), "");
    });
}

#[test]
fn a_large_archive_is_taken_up_in_its_middle_after_a_restart() {
    let lines: String = (0..120).map(|number| format!("{number}{}\n", "x".repeat(100_000))).collect();
    let mut rig = Rig::taildir(OUTSIDE, &[("batchSize", "10")]);
    rig.channel = memory_channel(100);
    rig.poll();
    rig.write("app.log.1.zst", pack("zst", &lines));
    rig.poll();
    rig.stop();
    assert!(rig.read() == lines);
}

#[test]
fn what_was_there_at_the_first_start_is_history_whatever_becomes_of_it() {
    for (pattern, plain) in [(OUTSIDE, ""), (INSIDE, "one\n")] {
        for restart in [|_: &mut Rig| (), Rig::stop, Rig::lose_memory] {
            let mut rig = Rig::taildir(pattern, &[("writePosInterval", "0")]);
            rig.write("app.log.3.zip", b"PK\x03\x04");
            rig.write("app.log.2.gz", pack("gz", "two\n"));
            rig.write("app.log.1", "one\n");
            rig.write("app.log", "now\n");
            assert_eq!(rig.read(), format!("{plain}now\n"));
            restart(&mut rig);
            rig.copy("app.log.2.gz", "app.log.3.gz");
            rig.remove("app.log.2.gz");
            rig.pack("app.log.1", "app.log.2.gz");
            rig.rename("app.log", "app.log.1");
            rig.append("app.log", "next\n");
            assert_eq!((rig.read_for_a_minute(), rig.stall()), ("next\n".into(), None));
        }
    }
}

#[test]
fn the_archives_of_a_log_that_the_pattern_comes_to_cover_are_history() {
    let mut rig = Rig::taildir(OUTSIDE, &[]);
    rig.poll();
    rig.write("web.log.1.gz", pack("gz", "old\n"));
    rig.write("web.log", "now\n");
    assert_eq!(rig.read(), "");
    rig.reconfigure(&[("filegroups", "g"), ("filegroups.g", r"/in/.*\.log"), ("positionFile", "/positions")]);
    assert_eq!(rig.read_for_a_minute(), "now\n");
}

#[test]
fn an_archive_may_have_the_time_of_the_log_that_its_original_was_copied_from() {
    let mut rig = RealRig::new(&[("batchSize", "1")]);
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(86_400);
    rig.channel = memory_channel(1);
    rig.append("in/app.log", "one\ntwo\nthree\n");
    rig.open("in/app.log").set_modified(long_ago).unwrap();
    rig.poll();
    rig.append("in/app.log.1", "one\ntwo\nthree\n");
    rig.open("in/app.log").set_len(0).unwrap();
    rig.wait_seconds(1);
    rig.poll();
    rig.stop();
    rig.append("in/app.log.1.gz", pack("gz", "one\ntwo\nthree\n"));
    rig.open("in/app.log.1.gz").set_modified(long_ago).unwrap();
    std::fs::remove_file(rig.path("in/app.log.1")).unwrap();
    assert_eq!(rig.read(), "one\ntwo\nthree\n");
}

#[test]
fn an_archive_that_was_cut_short_gives_what_it_has_and_counts_as_a_loss() {
    let mut rig = Rig::taildir(OUTSIDE, &[]);
    rig.poll();
    let (first, second) = (pack("gz", "whole\n"), pack("gz", "gone\n"));
    rig.write("app.log.1.gz", [&first, &second[..10]].concat());
    assert_eq!((rig.read(), rig.lost_bytes()), (String::new(), 0));
    assert_eq!(rig.read_for_a_minute() + &rig.read(), "whole\n");
    assert!(rig.lost_bytes() > 0);
}

#[test]
fn an_archive_in_the_pattern_is_followed_as_members_are_added() {
    let mut rig = Rig::taildir(".*", &[]);
    rig.poll();
    for lines in [text("a", 0..2), text("a", 2..100), text("a", 100..101)] {
        rig.append("app.gz", pack("gz", &lines));
        assert_eq!(rig.read(), lines);
    }
}
