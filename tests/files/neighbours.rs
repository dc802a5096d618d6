//! taildir: files beside a log that look like more, or less, than they are.

use std::fs;

use logchute::fs::sim::{Fault, Op};

use crate::real_rig::RealRig;
use crate::rig::{Rig, pack, text};
use crate::rotation::OUTSIDE;

fn rig_after(pattern: &str, lines: &str) -> Rig {
    let mut rig = Rig::taildir(pattern, &[]);
    rig.append("app.log", lines);
    assert_eq!(rig.read(), lines);
    rig
}

#[test]
fn the_old_folder_of_another_program_is_left_alone() {
    let mut rig = rig_after(r".*\.log", "a\n");
    for name in ["nginx/app.log", "nginx/old/app.log.1", "nginx/old/access.log.1"] {
        rig.append(name, "foreign\n");
    }
    assert_eq!(rig.read_for_a_minute(), "");
}

#[test]
fn a_namesake_in_a_subfolder_that_is_rotated_away_is_left_alone() {
    for lines in [0, 1, 100] {
        let mut rig = Rig::taildir(OUTSIDE, &[]);
        rig.append("nginx/app.log", "foreign\n");
        rig.append("app.log", text("a", 0..lines));
        rig.read_for_a_minute();
        rig.read_for_a_minute();
        rig.append("nginx/app.log", "foreign\n");
        rig.rename("nginx/app.log", "nginx/app.log.1");
        assert_eq!(rig.read_for_a_minute(), "");
    }
}

#[test]
fn an_archive_that_is_judged_late_is_not_taken_for_another_programs() {
    let mut rig = rig_after(OUTSIDE, "a\n");
    rig.stop();
    rig.rename("app.log", "app.log.2");
    rig.append("app.log.1", "b\n");
    rig.append("app.log", text("c", 0..100));
    rig.wait_millis(3_600_000);
    rig.pack("app.log.1", "app.log.1.gz");
    rig.disk.inject(Fault::denied(Op::Open).on("app.log.1.gz"));
    assert_eq!(rig.read_for_a_minute(), text("c", 0..100));
    rig.disk.clear_faults();
    assert_eq!(rig.read_for_a_minute(), "b\n");
}

#[test]
fn a_neighbour_that_would_not_be_read_is_no_stall() {
    let mut rig = rig_after(OUTSIDE, &text("a", 0..100));
    rig.append("app.log.1.zip", b"PK\x03\x04 and so on");
    rig.append(".app.log.swp", "private");
    rig.disk.inject(Fault::denied(Op::Open).on(".app.log.swp"));
    rig.remove("app.log");
    rig.append("app.log", "b\n");
    for _ in 0..20 {
        rig.read();
        assert_eq!(rig.stall(), None);
    }
}

#[test]
fn a_generation_that_is_moved_by_copying_is_not_read_again() {
    for from in ["app.log.1", "app.log.tmp"] {
        let mut rig = rig_after(OUTSIDE, &text("a", 0..100));
        rig.rename("app.log", from);
        rig.append("app.log", "b\n");
        assert_eq!(rig.read(), "b\n");
        for part in [0..0, 0..50, 50..100] {
            rig.append("old/app.log.1", text("a", part));
            assert_eq!(rig.read(), "");
        }
        rig.remove(from);
        assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), (String::new(), 0));
    }
}

#[test]
fn what_logback_packs_from_a_temporary_name_is_read_once() {
    for pattern in [OUTSIDE, "app.*"] {
        for temporary in ["app.log81234567890123.tmp", "app.2024-01-31.0.log81234567890123.tmp"] {
            let mut rig = rig_after(pattern, &text("a", 0..100));
            rig.rename("app.log", temporary);
            rig.append("app.log", "b\n");
            assert_eq!(rig.read(), "b\n");
            rig.write("app.2024-01-31.0.log.gz", pack("gz", text("a", 0..100)));
            assert_eq!(rig.read(), "");
            rig.remove(temporary);
            assert_eq!(rig.read_for_a_minute(), "");
        }
    }
}

#[test]
fn numbered_generations_are_read_after_all_known_ones_have_gone() {
    let mut rig = rig_after(OUTSIDE, "a\n");
    rig.rename("app.log", "app.1.log");
    rig.read();
    rig.stop();
    rig.remove("app.1.log");
    rig.append("app.1.log", "b\n");
    rig.append("app.log", "c\n");
    assert_eq!(rig.read(), "b\nc\n");
}

#[test]
fn the_last_file_behind_a_link_that_has_been_removed_is_read() {
    let mut rig = RealRig::new(&[]);
    rig.append("pods/0.log", "a\n");
    rig.link("in/web.log", "pods/0.log");
    assert_eq!(rig.read(), "a\n");
    rig.stop();
    rig.rename("pods/0.log", "pods/0.log.20250302-101500");
    rig.append("pods/0.log", "last words\n");
    fs::remove_file(rig.path("in/web.log")).unwrap();
    assert_eq!(rig.read_after(20), "last words\n");
}

#[test]
fn a_log_that_says_the_same_each_day_is_read_each_day() {
    for lines in [1, 200] {
        let day = "backup ok\n".repeat(lines);
        let mut rig = rig_after(OUTSIDE, &day);
        rig.stop();
        for copy in ["app.log.2", "app.log.1"] {
            rig.copy("app.log", copy);
            rig.write("app.log", "");
            rig.wait_millis(86_400_000);
            rig.append("app.log", &day);
        }
        assert_eq!(rig.read_for_a_minute().lines().count(), 2 * lines);
    }
}

#[test]
fn a_generation_with_nothing_but_the_header_is_not_taken_for_a_copy() {
    let mut rig = rig_after(OUTSIDE, "header\na\n");
    rig.stop();
    for (copy, lines) in [("app.log.2", "header\n"), ("app.log.1", "header\nb\n")] {
        rig.copy("app.log", copy);
        rig.wait_millis(86_400_000);
        rig.write("app.log", lines);
    }
    assert_eq!(rig.read_for_a_minute().matches("header").count(), 2);
}

#[test]
fn a_generation_that_was_met_without_its_log_is_known_in_its_archive() {
    let mut rig = Rig::taildir(r"app\.log.*", &[]);
    rig.append("app.log.1", text("a", 0..100));
    rig.read();
    rig.stop();
    rig.wait_millis(86_400_000);
    rig.pack("app.log.1", "app.log.2.gz");
    assert_eq!(rig.read_for_a_minute(), "");
}
