//! taildir: last lines without a line feed, and the writers that may still end them.

use std::fs;
use std::io::Write;

use crate::real_rig::RealRig;
use crate::rig::Rig;

#[test]
fn a_quiet_file_gives_up_its_last_line_and_a_late_line_end_makes_no_event() {
    let mut rig = Rig::taildir("a", &[("idleTimeout", "30000")]);
    rig.append("a", "one\ntwo");
    assert_eq!(rig.read(), "one\n");
    rig.wait_millis(20_000);
    assert_eq!(rig.read(), "");
    assert_eq!(rig.read_for_a_minute(), "two\n");
    rig.stop();
    rig.append("a", "\r\n\nthree\n");
    assert_eq!(rig.read(), "\nthree\n");
}

#[test]
fn a_deleted_file_gives_up_its_last_line() {
    let mut rig = Rig::taildir("a", &[("unfinishedLine", "wait")]);
    rig.append("a", "last");
    assert_eq!(rig.read_for_a_minute(), "");
    rig.remove("a");
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes()), ("last\n".into(), 0));
}

#[test]
fn a_last_line_waits_for_as_long_as_a_writer_holds_its_file_open() {
    let mut rig = RealRig::new(&[]);
    let mut writer = rig.open("in/held.log");
    writer.write_all(b"half").unwrap();
    rig.append("in/closed.log", "whole");
    assert_eq!(rig.read_until(200, |_, read| !read.is_empty()), "whole\n");
    writer.write_all(b" and half").unwrap();
    drop(writer);
    assert_eq!(rig.read_until(200, |_, read| !read.is_empty()), "half and half\n");
}

fn is_open(rig: &RealRig, name: &str) -> bool {
    let deleted = format!("{} (deleted)", rig.path(name).display());
    let mut links =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    links.any(|link| link.as_os_str() == &*deleted)
}

#[test]
fn a_deleted_file_is_closed_unless_it_is_still_being_written() {
    let mut rig = RealRig::new(&[("idleTimeout", "1000000000000")]);
    let mut writer = rig.open("in/held.log");
    rig.append("in/closed.log", "one\n");
    assert_eq!(rig.read(), "one\n");
    ["in/held.log", "in/closed.log"].iter().for_each(|name| fs::remove_file(rig.path(name)).unwrap());
    assert!(is_open(&rig, "in/closed.log"));
    rig.read_until(5, |rig, _| !is_open(rig, "in/closed.log"));
    writer.write_all(b"two\n").unwrap();
    assert_eq!(rig.read(), "two\n");
}

#[test]
fn the_owner_of_a_file_knows_that_it_has_no_writer() {
    let mut rig = RealRig::new(&[("unfinishedLine", "wait")]);
    rig.append("in/app.log", "whole");
    assert_eq!(rig.read_until(200, |_, read| !read.is_empty()), "whole\n");
}
