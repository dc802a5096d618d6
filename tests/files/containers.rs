//! taildir on containers' logs.

use std::fs;

use logchute::Event;

use crate::real_rig::RealRig;
use crate::rig::Rig;
use crate::support::{event, text, wait_until};

const CONTAINER: (&str, &str) = ("lineFormat", "container");
const TIME: &str = "2027-01-04T12:00:00.123456789Z";

/// CRI's lines for those such as `out P text`.
fn cri(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("{TIME} std{line}\n")).collect()
}

fn with_streams(events: Vec<Event>) -> Vec<String> {
    let show =
        |event: Event| format!("{} {}", event.headers.get("stream").unwrap_or("none"), text(&event.body));
    events.into_iter().map(show).collect()
}

#[test]
fn both_formats_give_the_same_events() {
    let cri = "2027-01-04T12:00:00.1Z stdout P a \"\r\n2027-01-04T13:00:01+01:00 stderr F:x é\r\n\
               2027-01-04T12:00:02Z stdout F \\\n2027-01-04T12:00:03.004999Z stdout F\n";
    let docker = r#"{"log":"a \"\r","stream":"stdout","time":"2027-01-04T12:00:00.1Z"}
{"log":"\u00e9\r\n","stream":"stderr","time":"2027-01-04T12:00:01Z"}
{"log":"\\\n","stream":"stdout","time":"2027-01-04T12:00:02Z"}
{"log":"\n","stream":"stdout","time":"2027-01-04T12:00:03.004999Z"}
"#;
    let expected = [
        ("é", "stderr", "1799064001000"),
        ("a \"\r\\", "stdout", "1799064000100"),
        ("", "stdout", "1799064003004"),
    ];
    let expected =
        expected.map(|(body, stream, time)| event(body, &[("stream", stream), ("timestamp", time)]));
    for log in [cri, docker] {
        let mut rig = Rig::taildir("a", &[CONTAINER]);
        rig.write("a", log);
        assert_eq!(rig.events(), expected);
    }
}

#[test]
fn what_is_in_neither_format_passes_as_it_is() {
    let mut rig = Rig::taildir("a", &[CONTAINER]);
    let docker = format!(r#"{{"log":"b\n","stream":"stdout","attrs":{{"team":"x"}},"time":"{TIME}"}}"#);
    rig.write(
        "a",
        cri(&["out P a", "err P x"]) + "{\"log\":1}\r\n" + &docker + "\n" + &cri(&["err F y", "in F z"]),
    );
    let events = rig.events();
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event.headers.get("attrs")))[1..4],
        [None, Some(r#"{"team":"x"}"#), None]
    );
    assert_eq!(
        with_streams(events),
        ["stdout a", "none {\"log\":1}", "stdout b", "stderr xy", &format!("none {TIME} stdin F z")]
    );
}

#[test]
fn the_path_names_the_container() {
    let link = format!("containers/web-7d_shop_init-db-{}.log", "0f".repeat(32));
    let names = Some("shop web-7d init-db");
    for (path, expected) in
        [("pods/shop_web-7d_0a-1b/init-db/3.log", names), (&link, names), ("a_b_c/d/app.log", None)]
    {
        let mut rig = Rig::taildir("**/.*[.]log", &[CONTAINER]);
        rig.append(path, cri(&["out F a"]));
        let headers = rig.events().remove(0).headers;
        let found = ["namespace", "pod", "container"].map(|kind| headers.get(&format!("k8s.{kind}.name")));
        assert_eq!(Option::<Vec<_>>::from_iter(found).map(|names| names.join(" ")).as_deref(), expected);
    }
}

#[test]
fn a_line_waits_for_its_last_part_and_the_other_stream_does_not() {
    let mut rig = Rig::taildir("a", &[CONTAINER]);
    rig.append("a", cri(&["out P a", "err F x"]));
    assert_eq!(rig.read_for_a_minute(), "x\n");
    rig.kill();
    rig.append("a", cri(&["err F y", "out F b", "out P c"]));
    assert_eq!(rig.read_for_a_minute(), "y\nab\n");
    assert_eq!(rig.bodies_after(130), ["c"]);
}

#[test]
fn a_line_waits_only_so_long_behind_the_other_stream() {
    let (mut rig, other) = (Rig::taildir("a", &[CONTAINER]), format!("err F {}", "x".repeat(300_000)));
    rig.append(
        "a",
        cri(&["out P a", &other, &other, &other, "out P b", &other, &other, &other, &other, "out F c"]),
    );
    let lengths = Vec::from_iter(rig.bodies().iter().map(|body| body.len().min(9)));
    assert_eq!(lengths, [9, 9, 9, 9, 9, 9, 9, 2, 1]);
}

#[test]
fn a_line_waits_across_a_rotation_until_it_has_held_up_the_other_stream_too_long() {
    let mut rig = Rig::taildir("a", &[CONTAINER]);
    rig.append("a", cri(&["out P a"]));
    rig.poll();
    rig.rename("a", "a.1");
    rig.append("a", cri(&["out P b"]));
    assert_eq!(rig.read_for_a_minute(), "");
    rig.append("a", cri(&["out P c", "err F x"]));
    assert!(rig.bodies_after(5).is_empty());
    assert_eq!(rig.bodies_after(5), ["abc", "x"]);
}

#[test]
fn zeros_are_part_of_their_line() {
    let (mut rig, line) = (Rig::taildir("a", &[CONTAINER]), format!("a{}b", "\0".repeat(600)));
    rig.append("a", cri(&[&format!("out F {line}")]));
    assert_eq!(rig.bodies(), [line]);
}

#[test]
fn a_new_pod_is_not_compared_with_every_one_that_has_gone() {
    let reads = |pods: usize| {
        let mut rig = Rig::taildir("*/0[.]log", &[CONTAINER]);
        let start =
            |rig: &Rig, pod| rig.append(&format!("{pod}/0.log"), cri(&[&format!("out F {pod:.<2000}")]));
        (0..pods).for_each(|pod| start(&rig, pod));
        assert_eq!(rig.bodies().len(), pods);
        rig.stop();
        rig.wait_millis(2000);
        (0..pods).for_each(|pod| (rig.remove(&format!("{pod}/0.log")), start(&rig, pods + pod)).1);
        let before = rig.disk.operations();
        assert_eq!(rig.bodies().len(), pods);
        rig.disk.operations() - before
    };
    assert!(reads(80) < 3 * reads(40));
}

#[test]
fn a_trace_ends_by_the_times_of_the_other_stream() {
    let mut rig = Rig::taildir("a", &[CONTAINER, ("multiline.start", "java")]);
    let later = cri(&["out F 2", "out F 3"]).replace(":00.", ":02.");
    rig.append("a", cri(&["err F a.BException", "out F 1", "err F \tat a.B"]) + &later);
    rig.poll();
    assert_eq!(with_streams(rig.take()), ["stderr a.BException\n\tat a.B", "stdout 1", "stdout 2"]);
}

#[test]
fn lines_that_were_sent_ahead_of_the_position_are_synced_first() {
    let mut rig = Rig::taildir("a", &[CONTAINER]);
    rig.append("a", cri(&["out F a", "out P b"]));
    assert_eq!(rig.bodies(), ["a"]);
    rig.append("a", cri(&["err F x"]));
    rig.poll();
    let len = rig.disk.read("/in/a").unwrap().len();
    let survives = |variant| {
        rig.disk
            .image(logchute::fs::sim::Crash::PowerCut, variant)
            .read("/in/a")
            .map_or(len, |bytes| bytes.len())
    };
    assert!(rig.take().len() == 1 && (0..20).all(|variant| survives(variant) == len));
}

#[test]
fn the_last_lines_of_idle_pods_are_read_although_they_are_deleted_at_once() {
    let mut rig = Rig::taildir("*/0[.]log", &[CONTAINER]);
    let logs = Vec::from_iter((0..300).map(|pod| format!("{pod}/0.log")));
    logs.iter().for_each(|log| rig.append(log, cri(&[&format!("out F {log}")])));
    assert_eq!(rig.bodies_after(130).len(), 300);
    logs.iter().for_each(|log| (rig.append(log, cri(&["out F last"])), rig.remove(log)).1);
    assert_eq!(rig.bodies_after(5).len(), 300);
}

#[test]
fn pods_that_come_and_go_leave_nothing_behind() {
    let mut rig = RealRig::with_pattern("*/*/[0-9]+[.]log", &[CONTAINER]);
    rig.poll();
    let watches = rig.watches();
    for wave in 0..3 {
        let pods = Vec::from_iter((0..20).map(|pod| format!("in/ns_pod-{wave}-{pod}_uid")));
        pods.iter()
            .for_each(|pod| rig.append(&format!("{pod}/c/0.log"), cri(&[&format!("out F {pod:.<2000}")])));
        // No time passes, so only the system's hints can bring them.
        let mut read = 0;
        wait_until("the new pods have been read", || {
            rig.poll();
            read += rig.take().lines().count();
            read == pods.len()
        });
        pods.iter().for_each(|pod| fs::remove_dir_all(rig.path(pod)).unwrap());
    }
    rig.read_until(6, |rig, _| rig.channel.cursors("source:r1").unwrap().len() == 1);
    assert_eq!((rig.watches(), rig.environment.counters.named("EventReadFail").get()), (watches, 0));
}
