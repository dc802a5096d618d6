//! Going on where Flume stopped. Flume 1.11 wrote the files in `flume/`.

use logchute::internals::parse_flume_tracker;

use crate::rig::Rig;

const APP_LOG: &str = include_str!("flume/app.log");
const ERROR_LOG: &str = include_str!("flume/error.log");
const POSITIONS: &str = include_str!("flume/taildir_position.json");
const ACCESS_LOG: &str = include_str!("flume/access-1.log");
const TRACKER: &[u8] = include_bytes!("flume/flumespool-main.meta");
const TRACKER_PATH: &str = "/srv/spool/in/.flumespool/.flumespool-main.meta";
const SPOOLED_PATH: &str = "/srv/spool/in/access-1.log";

fn tailed_by_flume() -> Rig {
    let rig = Rig::taildir(r".*\.log", &[("skipToEnd", "true")]);
    rig.append("app.log", APP_LOG);
    rig.append("zürich error.log", ERROR_LOG);
    let positions = POSITIONS.replace("/srv/tail", "").replace("10060978", &rig.inode("app.log").to_string());
    let positions = positions.replace("10060993", &rig.inode("zürich error.log").to_string());
    rig.disk.write("/state/positions.json", positions).unwrap();
    rig
}

#[test]
fn taildir_reads_only_what_flume_had_not() {
    let mut rig = tailed_by_flume();
    rig.append("zürich error.log", "\n");
    assert_eq!(rig.read(), format!("{}{}\n", &APP_LOG[24879..], &ERROR_LOG[6204..]));
    rig.stop();
    rig.lose_memory();
    assert_eq!(rig.read(), "");
}

#[test]
fn taildir_finds_a_file_that_was_rotated_after_flume_stopped() {
    let mut rig = tailed_by_flume();
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", "new\n");
    assert_eq!(rig.read(), format!("{}new\n", &APP_LOG[24879..]));
}

#[test]
fn taildir_distrusts_a_position_inside_a_line_or_a_file_that_is_cut_short() {
    let mut rig = tailed_by_flume();
    rig.write("app.log", &APP_LOG[1..]);
    assert_eq!(rig.read(), APP_LOG[1..]);

    let mut rig = tailed_by_flume();
    rig.disk.write("/state/positions.json", &POSITIONS[..50]).unwrap();
    assert_eq!((rig.read(), rig.problems()), (format!("{APP_LOG}{}", &ERROR_LOG[..6204]), 1));
}

fn spooled_by_flume(tracker: &[u8], policy: &str) -> Rig {
    let rig = Rig::spooldir(&[("spoolDir", "/srv/spool/in"), ("trackingPolicy", policy)]);
    rig.disk.write(SPOOLED_PATH, ACCESS_LOG).unwrap();
    rig.disk.write(TRACKER_PATH, tracker).unwrap();
    rig
}

#[test]
fn spooldir_applies_flumes_tracker_to_one_file_only() {
    let mut rig = spooled_by_flume(TRACKER, "rename");
    assert_eq!(rig.read(), ACCESS_LOG[61984..]);
    rig.stop();
    rig.disk.write(SPOOLED_PATH, ACCESS_LOG).unwrap();
    assert_eq!(rig.read(), ACCESS_LOG);
}

#[test]
fn spooling_resumes_with_an_emptied_tracker() {
    assert_eq!(spooled_by_flume(b"", "rename").read(), ACCESS_LOG);
}

#[test]
fn spooldir_honours_flumes_empty_markers() {
    let mut rig = spooled_by_flume(b"", "tracker_dir");
    rig.disk.write("/srv/spool/in/.flumespool/access-1.log.COMPLETED", "").unwrap();
    assert_eq!(rig.read(), "");
    rig.disk.write(SPOOLED_PATH, "a later file\n").unwrap();
    assert_eq!(rig.read(), "a later file\n");
}

#[test]
fn a_tracker_that_is_cut_anywhere_gives_an_earlier_offset_or_none() {
    let mut offsets: Vec<_> = (0..=TRACKER.len())
        .map(|len| parse_flume_tracker(&TRACKER[..len]).map(|tracker| tracker.offset))
        .collect();
    offsets.dedup();
    assert_eq!(offsets, [None, Some(0), Some(20714), Some(41242), Some(61984)]);
}
