//! Naming, rolling and recovering files.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;

use flate2::read::MultiGzDecoder;
use logchute::api::Channel;
use logchute::channel::memory::{self, MemoryChannel};
use logchute::{Event, FileChannel};
use tempfile::{TempDir, tempdir};

use crate::support::{Agent, Settings, SteppedSink, lines, numbered, put, read_output, wait_until};

const GZIP: Settings = &[("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "gzip")];

struct Site {
    channel: Box<dyn Channel>,
    out: PathBuf,
    dir: TempDir,
}

impl Site {
    fn new() -> Self {
        let dir = tempdir().unwrap();
        let channel = Box::new(FileChannel::open(dir.path().join("channel")).unwrap());
        Self { channel, out: dir.path().join("out"), dir }
    }

    /// A sink that writes text under `out/<escapes>`, and rolls only as `settings` say.
    fn sink(&self, escapes: &str, settings: Settings) -> SteppedSink<'_> {
        let (path, state) =
            (format!("file://{}/{escapes}", self.out.display()), self.dir.path().join("state"));
        let place = [("hdfs.path", path.as_str()), ("hdfs.stateDir", state.to_str().unwrap())];
        let never = ["hdfs.rollInterval", "hdfs.rollSize", "hdfs.rollCount"].map(|key| (key, "0"));
        let settings = [&place[..], &never, &[("hdfs.fileType", "DataStream")], settings].concat();
        SteppedSink::start("hdfs", &settings, &*self.channel)
    }

    fn put(&self, events: &[Event]) {
        put(&*self.channel, events);
    }

    fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.out.join(dir)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The number of lines in each file, negative if it is in use.
    fn sizes(&self, dir: &str) -> Vec<i32> {
        let size = |name: String| {
            let lines = fs::read_to_string(self.out.join(dir).join(&name)).unwrap().lines().count() as i32;
            if name.ends_with(".tmp") { -lines } else { lines }
        };
        self.names(dir).into_iter().map(size).collect()
    }

    fn text(&self) -> Vec<String> {
        String::from_utf8(read_output(&self.out)).unwrap().lines().map(String::from).collect()
    }

    fn gunzipped(&self) -> Vec<String> {
        assert!(self.names("").iter().all(|name| name.ends_with(".gz")), "{:?}", self.names(""));
        let mut text = String::new();
        MultiGzDecoder::new(&read_output(&self.out)[..]).read_to_string(&mut text).unwrap();
        text.lines().map(String::from).collect()
    }
}

fn for_bucket(buckets: &[&str]) -> Vec<Event> {
    buckets.iter().map(|bucket| Event::new(*bucket).with_header("b", bucket)).collect()
}

#[test]
fn files_roll_in_the_middle_of_a_batch() {
    for rule in [("hdfs.rollCount", "10"), ("hdfs.rollSize", "109")] {
        let site = Site::new();
        site.put(&numbered(0..47));
        let mut sink = site.sink("", &[rule]);
        sink.drain(23).unwrap();
        assert_eq!(site.sizes(""), [10, 10, 10, 10, -7]);
        sink.stop().unwrap();
        assert_eq!((site.sizes(""), site.text()), (vec![10, 10, 10, 10, 7], lines(0..47)));
        assert_eq!(site.channel.cursors("k1").unwrap(), []);
    }
}

#[test]
fn files_are_finished_when_old_or_idle() {
    let site = Site::new();
    for rule in ["hdfs.rollInterval", "hdfs.idleTimeout"] {
        site.put(&numbered(0..2));
        let mut sink = site.sink(rule, &[(rule, "1")]);
        wait_until("the file is finished", || sink.drain(9).is_ok() && site.sizes(rule) == [2]);
    }
}

#[test]
fn the_idlest_file_makes_room() {
    let site = Site::new();
    site.put(&for_bucket(&["a", "b", "a", "c", "a", "b"]));
    site.sink("%{b}", &[("hdfs.maxOpenFiles", "2")]).drain(9).unwrap();
    assert_eq!(["a", "b", "c"].map(|dir| site.sizes(dir)), [vec![-3], vec![1, -1], vec![1]]);
}

#[test]
fn names_have_their_prefixes_and_suffixes() {
    let site = Site::new();
    site.put(&for_bucket(&["web"]));
    let affixes = [("hdfs.fileSuffix", ".log"), ("hdfs.inUsePrefix", "_"), ("hdfs.inUseSuffix", ".open")];
    let mut sink = site.sink("", &[&affixes[..], &[("hdfs.filePrefix", "%{b}")]].concat());
    sink.drain(9).unwrap();
    let in_use = site.names("").remove(0);
    assert!(in_use.starts_with("_web.") && in_use.ends_with(".log.open"), "{in_use}");
    sink.stop().unwrap();
    assert_eq!(site.names(""), [format!("web.{}.log", &in_use[5..18])]);
}

#[test]
fn another_writers_file_is_never_replaced() {
    let site = Site::new();
    site.put(&numbered(1..2));
    let mut sink = site.sink("", &[]);
    sink.drain(9).unwrap();
    fs::write(site.out.join(site.names("")[0].split('-').next().unwrap()), "event 000000\n").unwrap();
    sink.stop().unwrap();
    assert_eq!((site.sizes(""), site.text()), (vec![1, 1], lines(0..2)));
}

#[test]
fn an_event_with_no_usable_time_is_rejected_and_the_rest_flow() {
    let site = Site::new();
    let at = |body, time| Event::new(body).with_header("timestamp", time);
    site.put(&[at("a", "0"), Event::new("none"), at("bad", "today"), at("b", "86400000")]);
    let mut sink = site.sink("%Y%m%d", &[("hdfs.timeZone", "UTC")]);
    sink.drain(9).unwrap();
    assert!(sink.rejected.iter().map(|(body, _)| body).eq([&b"none"[..], b"bad"]));
    assert_eq!(site.names(""), ["19700101", "19700102"]);
}

#[test]
fn a_line_that_another_program_appends_is_not_overwritten() {
    let site = Site::new();
    site.put(&numbered(0..2));
    let mut sink = site.sink("", &[]);
    sink.step(1, true).unwrap();
    let path = site.out.join(&site.names("")[0]);
    fs::OpenOptions::new().append(true).open(path).unwrap().write_all(b"theirs\n").unwrap();
    sink.drain(9).unwrap_err();
    sink.restart().unwrap();
    sink.drain(9).unwrap();
    assert_eq!(site.text(), ["event 000000", "theirs", "event 000001"]);
}

#[test]
fn a_file_that_has_replaced_the_one_in_use_is_not_written_to() {
    let site = Site::new();
    site.put(&numbered(0..2));
    let mut sink = site.sink("", &[]);
    sink.step(1, true).unwrap();
    let theirs = site.dir.path().join("theirs");
    fs::write(&theirs, "same length.\n").unwrap();
    fs::rename(theirs, site.out.join(&site.names("")[0])).unwrap();
    assert!(sink.drain(9).unwrap_err().to_string().contains("another program"));
    assert_eq!(site.text(), ["same length."]);
}

#[test]
fn a_deleted_file_swallows_no_events() {
    let site = Site::new();
    site.put(&numbered(0..2));
    let mut sink = site.sink("", &[]);
    sink.step(1, true).unwrap();
    fs::remove_dir_all(&site.out).unwrap();
    sink.drain(9).unwrap_err();
    sink.restart().unwrap();
    sink.drain(9).unwrap();
    assert_eq!(site.text(), lines(1..2));
}

#[test]
fn a_kill_leaves_each_event_once_in_readable_files() {
    let site = Site::new();
    site.put(&numbered(0..30));
    let mut sink = site.sink("", GZIP);
    sink.step(10, true).unwrap();
    sink.step(10, false).unwrap();
    drop(sink);
    let mut sink = site.sink("", GZIP);
    assert_eq!(site.gunzipped(), lines(0..10));
    sink.drain(7).unwrap();
    sink.stop().unwrap();
    assert_eq!(site.gunzipped(), lines(0..30));
}

#[test]
fn files_are_finished_though_the_channel_died_with_the_agent() {
    let forgetful = || Box::new(MemoryChannel::new(memory::Options::default()));
    let mut site = Site { channel: forgetful(), ..Site::new() };
    site.put(&numbered(0..20));
    site.sink("", GZIP).drain(10).unwrap();
    site.channel = forgetful();
    site.sink("", GZIP).stop().unwrap();
    assert_eq!(site.gunzipped(), lines(0..20));
}

#[test]
fn the_agent_finishes_its_files_after_a_kill_and_at_a_stop() {
    let site = Site::new();
    let config = format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory\n\
         a1.sources.r1.type = seq\na1.sources.r1.totalEvents = 25\na1.sources.r1.channels = c1\n\
         a1.sinks.k1.type = hdfs\na1.sinks.k1.channel = c1\na1.sinks.k1.hdfs.fileType = DataStream\n\
         a1.sinks.k1.hdfs.rollInterval = 0\na1.sinks.k1.hdfs.path = file://{}\n",
        site.out.display()
    );
    let in_use = || site.names("").into_iter().filter(|name| name.ends_with(".tmp")).collect::<Vec<_>>();
    let agent = Agent::start(site.dir.path(), &config);
    agent.wait_until("two files are finished", || site.names("").len() == 3 && in_use().len() == 1);
    let abandoned = in_use();
    agent.kill();
    let agent = Agent::start(site.dir.path(), &config);
    agent.wait_until("the abandoned file is finished", || !in_use().contains(&abandoned[0]));
    agent.stop();
    assert_eq!(in_use(), [""; 0]);
}

#[test]
fn more_buckets_than_descriptors_each_keep_one_file() {
    let (site, buckets) = (Site::new(), 100);
    let config = format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = file\n\
         a1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = in\na1.sources.r1.channels = c1\n\
         a1.sources.r1.interceptors = i\na1.sources.r1.interceptors.i.type = regex_extractor\n\
         a1.sources.r1.interceptors.i.regex = (.+)\na1.sources.r1.interceptors.i.serializers = s\n\
         a1.sources.r1.interceptors.i.serializers.s.name = b\n\
         a1.sinks.k1.type = hdfs\na1.sinks.k1.channel = c1\na1.sinks.k1.hdfs.fileType = DataStream\n\
         a1.sinks.k1.hdfs.rollInterval = 0\na1.sinks.k1.hdfs.filePrefix = %{{b}}\n\
         a1.sinks.k1.hdfs.path = file://{}\n",
        site.out.display()
    );
    let dir = site.dir.path();
    fs::create_dir(dir.join("in")).unwrap();
    let agent = Agent::start(dir, &config).ready();
    agent.limit_open_files(64);
    fs::write(dir.join("lines"), (lines(0..buckets).join("\n") + "\n").repeat(2)).unwrap();
    fs::rename(dir.join("lines"), dir.join("in/lines")).unwrap();
    agent.wait_until("all is delivered", || site.text().len() == 2 * buckets as usize);
    assert!(!agent.stop().contains("ERROR"));
    assert_eq!(site.sizes(""), vec![2; buckets as usize]);
}
