//! File groups whose directories have wildcards.

use logchute::fs::sim::{Fault, Op};

use crate::real_rig::RealRig;
use crate::rig::{Rig, text};
use crate::support::source_error;

#[test]
fn folders_that_appear_later_are_followed_with_their_generations() {
    let mut rig = Rig::taildir("app-*/**/a[.]log", &[]);
    for name in ["a.log", "app-1/a.log", "app-1/b.log", "app-1/.snapshot/a.log", "other/a.log"] {
        rig.append(name, format!("{name}\n"));
    }
    assert_eq!(rig.read(), "app-1/a.log\n");
    rig.stop();
    rig.append("app-2/x/y/a.log", text("y", 0..50));
    rig.pack("app-2/x/y/a.log", "app-2/x/y/a.log.1.gz");
    rig.append("app-2/x/y/a.log", text("y", 50..60));
    assert_eq!(rig.read(), text("y", 0..60));
    rig.append("app-2/x/y/a.log", text("y", 60..70));
    rig.copy("app-2/x/y/a.log", "app-2/x/y/old/a.log.1");
    rig.write("app-2/x/y/a.log", text("y", 70..80));
    assert_eq!((rig.read_for_a_minute(), rig.lost_bytes(), rig.problems()), (text("y", 60..80), 0, 0));
}

#[test]
fn the_first_group_that_fits_gives_the_headers() {
    let mut rig = Rig::taildir("*/a", &[]);
    let groups =
        [("filegroups.one", "/in/x/a"), ("filegroups.any", "/in/*/.*"), ("filegroups.two", "/in/y/a")];
    let headers = [("headers.one.g", "1"), ("headers.any.g", "*"), ("headers.two.g", "2")];
    rig.reconfigure(
        &[&[("filegroups", "one any two"), ("positionFile", "/p")][..], &groups, &headers].concat(),
    );
    ["x/a", "y/a"].into_iter().for_each(|name| rig.append(name, format!("{name}\n")));
    assert_eq!(Vec::from_iter(rig.events().iter().map(|event| event.headers.get("g").unwrap())), ["1", "*"]);
}

#[test]
fn a_folder_that_cannot_be_searched_fails_health_and_costs_nothing() {
    let mut rig = Rig::taildir("*/*/a", &[]);
    rig.append("x/y/a", text("a", 0..2));
    assert_eq!(rig.read(), text("a", 0..2));
    rig.stop();
    rig.append("x/y/a", text("a", 2..4));
    rig.disk.inject(Fault::io_error(Op::Stat).on("/in/x"));
    assert_eq!(rig.read_for_a_minute(), "");
    assert!(rig.stall().unwrap().contains("/in/x"));
    rig.disk.clear_faults();
    assert_eq!((rig.read_for_a_minute(), rig.stall(), rig.lost_bytes()), (text("a", 2..4), None, 0));
}

#[test]
fn links_to_folders_repeat_nothing_even_in_a_circle() {
    let mut rig = RealRig::with_pattern("**/a", &[]);
    rig.append("in/v1/a", text("a", 0..40));
    rig.link("in/current", "in/v1");
    rig.link("in/v1/up", "in");
    assert_eq!(rig.read(), text("a", 0..40));
    rig.append("in/v2/a", text("b", 0..40));
    rig.link("in/current", "in/v2");
    assert_eq!(rig.read_after(20), text("b", 0..40));
    rig.append("in/v1/a", text("a", 40..41));
    assert_eq!(rig.read_after(20), text("a", 40..41));
}

#[test]
fn wildcards_that_mean_nothing_are_refused() {
    for (dir, expected) in [("a**", "must stand alone"), ("*/..", "`..` after")] {
        let error =
            source_error("taildir", &[("filegroups", "g"), ("filegroups.g", &format!("/in/{dir}/a"))][..]);
        assert!(error.contains(expected), "{error}");
    }
}
