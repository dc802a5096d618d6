//! taildir: where generations are found, and which files are not generations.

use std::fs;

use crate::real_rig::RealRig;
use crate::rig::{Rig, memory_channel, pack, text};
use crate::rotation::{OUTSIDE, in_every_setting};

#[test]
fn generations_in_subfolders_are_read() {
    for (older, newer) in
        [("old/app.log.2", "old/app.log.1"), ("2024/01/app-20240130.log", "2024/01/app-20240131.log")]
    {
        in_every_setting(|rig, _| {
            rig.write(newer, "");
            rig.remove(newer);
            rig.append("app.log", "a\n");
            rig.rename("app.log", older);
            rig.append(newer, "b\n");
            rig.append("app.log", "c\n");
            assert_eq!(rig.read(), "a\nb\nc\n");
        });
    }
}

#[test]
fn generations_elsewhere_are_found_in_the_archive_directories() {
    let mut rig = Rig::taildir(OUTSIDE, &[("archiveDirs", "/vault")]);
    rig.append("app.log", text("a", 0..2));
    rig.read();
    rig.stop();
    rig.disk.write("/vault/app.log.2.gz", pack("gz", text("a", 0..3))).unwrap();
    rig.disk.write("/vault/app.log.1", "b\n").unwrap();
    rig.write("app.log", "c\n");
    assert_eq!(rig.read(), text("a", 2..3) + "b\nc\n");
}

#[test]
fn the_files_of_other_programs_are_not_taken_for_generations() {
    let mut rig = Rig::taildir(r"\w+\.log", &[]);
    rig.append("error.log", text("a", 0..100));
    rig.read();
    for name in ["nginx/error.log", "nginx/error.log.1", "nginx/access.log.1", "error-2.log", "error.log.lck"]
    {
        rig.append(name, "foreign\n");
    }
    assert_eq!(rig.read_for_a_minute() + &rig.read_for_a_minute(), "");
    rig.append("error.log.1", "of a second process\n");
    assert_eq!(rig.read(), "");
    rig.append("error.log.1", "and more\n");
    assert_eq!(rig.read_for_a_minute(), "");
}

#[test]
fn a_log_that_is_begun_and_rotated_between_two_looks_is_read() {
    let mut rig = Rig::taildir(r".*\.log", &[]);
    rig.poll();
    rig.append("job.log", "a\n");
    rig.rename("job.log", "job.log.1");
    rig.append("job.log", "b\n");
    rig.append("done.log.1", "c\n");
    assert_eq!(rig.read(), "a\nc\nb\n");
}

#[test]
fn quick_copytruncates_lose_no_generation() {
    in_every_setting(|rig, _| {
        for number in 1..=3 {
            rig.append("app.log", text("b", number..number + 1));
            rig.copy("app.log", &format!("app.log-2024010{number}"));
            rig.write("app.log", "");
        }
        assert_eq!(rig.read(), text("b", 1..4));
    });
}

#[test]
fn a_copy_that_lacks_the_last_lines_that_were_read_is_not_read_again() {
    for lines in [2, 200] {
        let mut rig = Rig::taildir(OUTSIDE, &[]);
        rig.append("app.log", text("a", 0..lines));
        rig.copy("app.log", "out-of-sight");
        rig.append("app.log", text("a", lines..lines + 1));
        rig.poll();
        rig.take();
        rig.rename("out-of-sight", "app.log.1");
        rig.write("app.log", "new\n");

        assert_eq!(rig.read_for_a_minute(), "new\n");
    }
}

#[test]
fn generations_with_the_same_long_banner_are_each_read_whole() {
    let (banner, mut rig) = (text("banner", 0..200), Rig::taildir(OUTSIDE, &[("batchSize", "200")]));
    rig.channel = memory_channel(200);
    rig.append("app.log", banner.clone() + "a\n");
    rig.poll();
    for (copy, line) in [("app.log.2", "b\n"), ("app.log.1", "c\n")] {
        rig.copy("app.log", copy);
        rig.write("app.log", banner.clone() + line);
    }
    assert!(rig.read() == format!("{banner}a\n{banner}b\n{banner}c\n"));
}

#[test]
fn generations_beside_the_target_of_a_link_are_read() {
    for interruption in [|_: &mut RealRig| (), RealRig::stop] {
        let mut rig = RealRig::new(&[]);
        rig.append("pods/0.log.20250301-101500", "history\n");
        rig.append("pods/0.log", "a\n");
        rig.link("in/web.log", "pods/0.log");
        assert_eq!(rig.read(), "a\n");
        interruption(&mut rig);
        rig.append("pods/0.log", "b\n");
        rig.rename("pods/0.log", "pods/0.log.20250302-101500");
        rig.append("pods/0.log.20250303-101500.gz", pack("gz", "c\n"));
        rig.append("pods/0.log", "d\n");
        rig.append("pods/1.log", "another container's\n");
        assert_eq!(rig.read(), "b\nc\nd\n");
    }
}

#[test]
fn a_link_that_moves_on_to_dated_files_misses_none() {
    let mut rig = RealRig::new(&[]);
    for day in 1..=4 {
        let name = format!("days/web-2025030{day}.log");
        rig.append(&name, text("early", day..day + 1));
        rig.link("in/web.log", &name);
        if day == 1 {
            assert_eq!(rig.read(), text("early", 1..2));
            rig.append(&name, "late\n");
            rig.stop();
        }
    }
    assert_eq!(rig.read(), "late\n".to_owned() + &text("early", 2..5));
}

#[test]
fn a_file_that_is_begun_before_the_link_moves_to_it_is_read() {
    let mut rig = RealRig::new(&[]);
    rig.append("days/web-20250301.log", text("a", 0..100));
    let yesterday = std::time::SystemTime::now() - std::time::Duration::from_secs(86_400);
    rig.open("days/web-20250301.log").set_modified(yesterday).unwrap();
    rig.link("in/web.log", "days/web-20250301.log");
    rig.read();
    rig.append("days/web-20250302.log", "b\n");
    let early = rig.read();
    rig.link("in/web.log", "days/web-20250302.log");
    assert_eq!(early + &rig.read(), "b\n");
}

#[test]
fn generations_with_a_number_in_the_middle_are_read_once_the_log_has_gone_to_such_a_name() {
    let mut rig = Rig::taildir(OUTSIDE, &[]);
    rig.append("app.1.log", "history\n");
    rig.append("app.log", "a\n");
    assert_eq!(rig.read(), "a\n");
    rig.rename("app.1.log", "app.3.log");
    rig.rename("app.log", "app.2.log");
    rig.append("app.1.log", "b\n");
    rig.append("app.log", "c\n");
    assert_eq!(rig.read(), "b\nc\n");
}

#[test]
fn a_copied_volume_is_not_sent_again() {
    for interruption in [|_: &mut RealRig| (), RealRig::stop] {
        let mut rig = RealRig::with_pattern(r".*\.log.*", &[]);
        rig.poll();
        rig.append("in/app.log.2.gz", pack("gz", text("packed", 0..100)));
        for (name, lines) in [("app.log.1", 100), ("app.log", 100), ("idle.log", 1), ("short.log", 1)] {
            rig.append(&format!("in/{name}"), text(name, 0..lines));
        }
        assert_eq!(rig.read().lines().count(), 302);
        interruption(&mut rig);
        rig.tick();
        rig.copy_volume("in");
        rig.append("in/app.log", "a\n");
        rig.append("in/short.log", "b\n");
        let read = rig.read_after(20);
        assert!(read == "a\nb\n" || read == "b\na\n", "{read}");
    }
}

#[test]
fn a_file_that_rsync_replaces_goes_on_where_it_was() {
    let mut rig = RealRig::with_pattern(".*", &[]);
    rig.append("in/app.log", text("a", 0..100));
    rig.read();
    for (from, to) in [(0, 50), (50, 110)] {
        rig.append("in/.app.log.Xq3zPa", text("a", from..to));
        assert_eq!(rig.read(), "");
    }
    rig.rename("in/.app.log.Xq3zPa", "in/app.log");
    assert_eq!(rig.read_after(20), text("a", 100..110));
}

#[test]
fn two_files_that_begin_alike_are_both_read_even_if_the_first_has_gone() {
    let (banner, mut rig) = (text("banner", 0..200), RealRig::new(&[]));
    rig.append("in/job-1.log", &banner);
    rig.read();
    rig.stop();
    fs::remove_file(rig.path("in/job-1.log")).unwrap();
    rig.append("in/job-2.log", banner.clone() + "more\n");
    assert!(rig.read() == banner + "more\n");
}
