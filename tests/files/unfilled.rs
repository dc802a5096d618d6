//! taildir: zeros that a writer has yet to fill.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::real_rig::RealRig;
use crate::rig::{Rig, pack, text};

fn sized(rig: &RealRig, name: &str, len: u64) -> File {
    let file = File::create(rig.path(name)).unwrap();
    file.set_len(len).unwrap();
    file
}

#[test]
fn lines_come_as_zeros_are_filled_and_the_rest_is_no_event() {
    let mut rig = RealRig::new(&[]);
    let file = sized(&rig, "in/app.log", 1 << 20);
    let time = file.metadata().unwrap().modified().unwrap();
    for (number, part) in ["one\nt", "wo\nth", "ree\nf"].into_iter().enumerate() {
        file.write_all_at(part.as_bytes(), 5 * number as u64).unwrap();
        // As with a mapping.
        file.set_modified(time).unwrap();
        assert_eq!(rig.read_after(20), ["one\n", "two\n", "three\n"][number]);
    }
    drop(file);
    rig.rename("in/app.log", "in/app.log.1");
    assert_eq!(rig.read_until(20, |_, read| !read.is_empty()), "f\n");
    std::fs::remove_file(rig.path("in/app.log.1")).unwrap();
    assert_eq!((rig.read_after(20) + &rig.read_after(20), rig.lost_bytes()), (String::new(), 0));
}

#[test]
fn zeros_before_data_are_waited_for() {
    let mut rig = RealRig::new(&[]);
    let file = sized(&rig, "in/app.log", 0);
    file.write_all_at(text("a", 2..4).as_bytes(), 80).unwrap();
    assert_eq!(rig.read(), "");
    file.write_all_at(text("a", 0..2).as_bytes(), 0).unwrap();
    assert_eq!(rig.read(), text("a", 0..4));
}

#[test]
fn zeros_that_stay_are_left_out_if_they_are_many() {
    let mut rig = Rig::taildir("a", &[]);
    let few = "\0".repeat(100);
    rig.append("a", format!("one\ntorn{}two\n{few}three\n", "\0".repeat(4096)));
    assert_eq!(rig.read(), "one\n");
    assert_eq!(rig.read_for_a_minute(), format!("torn\ntwo\n{few}three\n"));
}

#[test]
fn zeros_in_an_archive_are_passed() {
    let mut rig = Rig::taildir("a", &[]);
    rig.poll();
    let zeros = vec![0; (4 << 20) + 7];
    rig.write("a.1.zst", pack("zst", [b"one\n", &zeros[..], b"two", &zeros[..]].concat()));
    assert_eq!((rig.read(), rig.read_for_a_minute()), ("one\ntwo\n".into(), String::new()));
}

#[test]
fn utf_16_is_read_up_to_its_zeros() {
    let bytes =
        |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).chain([0; 999]).collect::<Vec<_>>();
    let mut rig = Rig::taildir("a", &[]);
    rig.write("a", bytes("\u{feff}one\n"));
    assert_eq!(rig.read(), "one\n");
    rig.write("a", bytes("\u{feff}one\n\u{100}\n"));
    assert_eq!(rig.read(), "\u{100}\n");
}

#[test]
fn skipping_to_the_end_stops_where_the_zeros_begin() {
    let mut rig = RealRig::new(&[("skipToEnd", "true")]);
    let file = sized(&rig, "in/app.log", 1 << 20);
    file.write_all_at(b"old\n", 0).unwrap();
    assert_eq!(rig.read(), "");
    file.write_all_at(b"new\n", 4).unwrap();
    assert_eq!(rig.read(), "new\n");
}

#[test]
fn a_huge_sparse_file_holds_up_nothing_and_its_lines_are_found() {
    let mut rig = RealRig::new(&[]);
    sized(&rig, "in/empty.log", 200 << 30);
    sized(&rig, "in/far.log", 200 << 30).write_all_at(b"far\n", 100 << 30).unwrap();
    rig.append("in/sys.log", "near\n");
    assert_eq!(rig.read(), "near\n");
    assert_eq!(rig.read_after(11) + &rig.read_after(11), "far\n");
}
