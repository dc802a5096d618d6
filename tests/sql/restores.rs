//! The `sql` sink on channels that were restored, cloned, repaired or upgraded.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, Environment};
use logchute::flow::{Link, SinkDriver};
use logchute::{Event, FileChannel};
use tempfile::tempdir;

use crate::Database;
use crate::conformance::Subject;
use crate::support::{SteppedSink, build_sink, copy_dir, put, succeed};

/// Opens the channel that is stored in a directory.
type Open = fn(&Path) -> Arc<dyn Channel>;

fn file(dir: &Path) -> Arc<dyn Channel> {
    Arc::new(FileChannel::open(dir).unwrap())
}

fn file_without_syncs(dir: &Path) -> Arc<dyn Channel> {
    let sync_interval = Some(Duration::from_secs(3600));
    let options =
        logchute::channel::file::Options { sync_interval, ..logchute::channel::file::Options::new(dir) };
    Arc::new(FileChannel::open_with(options).unwrap())
}

fn jdbc(dir: &Path) -> Arc<dyn Channel> {
    fs::create_dir_all(dir).unwrap();
    let url = format!("jdbc:sqlite:{}", dir.join("table.db").display());
    let settings = vec![("driver.url", url), ("queue", "table".into()), ("minimumRequiredSpace", "0".into())];
    Subject::new("jdbc", settings, ()).open()
}

fn put_heartbeats(channel: &dyn Channel, count: usize) {
    put(channel, &vec![Event::new("alive"); count]);
}

/// Drains the channel through the agent's driver.
fn deliver(channel: &Arc<dyn Channel>, database: &Database) {
    let env = Environment::new("rows");
    let (sink, _) = build_sink("sql", &[("url", &database.url()), ("table", "lines")], &env).unwrap();
    let mut driver = SinkDriver::new(&env, sink, Link::new("c1", Arc::clone(channel)));
    while driver.step(Duration::ZERO).unwrap() > 0 {}
}

/// Writes all that is queued, and is killed before the take commits.
fn write_and_crash(channel: &dyn Channel, database: &Database) {
    let mut sink = SteppedSink::start("sql", &[("url", &database.url()), ("table", "lines")], channel);
    sink.step(usize::MAX, false).unwrap();
}

fn inspect(queue: &Path, arguments: &[&str]) -> String {
    succeed(Command::new(env!("CARGO_BIN_EXE_channel-inspect")).args(arguments).arg(queue))
}

fn count(database: &Database, table: &str) -> usize {
    database.sql(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
}

fn a_restored_channels_new_events_are_not_taken_for_old_ones(open: Open) {
    let (dir, database) = (tempdir().unwrap(), Database::new());
    let [original, backup] = ["original", "backup"].map(|name| dir.path().join(name));
    put_heartbeats(&*open(&original), 1);
    deliver(&open(&original), &database);
    copy_dir(&original, &backup);
    for dir in [original, backup] {
        let channel = open(&dir);
        put_heartbeats(&*channel, 500);
        write_and_crash(&*channel, &database);
        deliver(&channel, &database);
    }
    assert_eq!(count(&database, "lines"), 1 + 500 + 500);
}

fn clones_that_share_a_table_write_each_of_their_events_once(open: Open) {
    let (dir, database) = (tempdir().unwrap(), Database::new());
    let dirs = ["original", "clone"].map(|name| dir.path().join(name));
    drop(open(&dirs[0]));
    copy_dir(&dirs[0], &dirs[1]);
    // Each batch spans two opens, and the other clone writes between the crash and the retry.
    for dir in dirs.iter().chain(&dirs) {
        let channel = open(dir);
        put_heartbeats(&*channel, 10);
        write_and_crash(&*channel, &database);
    }
    for dir in dirs.iter().chain(&dirs) {
        let channel = open(dir);
        put_heartbeats(&*channel, 1);
        deliver(&channel, &database);
    }
    assert_eq!(count(&database, "lines"), 2 * (10 + 10 + 1 + 1));
    assert_eq!(count(&database, "logchute_position"), 2, "only each clone's last take is remembered");
}

macro_rules! on_channels {
    ($($open:ident)+) => {$(
        mod $open {
            #[test]
            fn a_restored_channels_new_events_are_not_taken_for_old_ones() {
                super::a_restored_channels_new_events_are_not_taken_for_old_ones(super::$open);
            }

            #[test]
            fn clones_that_share_a_table_write_each_of_their_events_once() {
                super::clones_that_share_a_table_write_each_of_their_events_once(super::$open);
            }
        }
    )+};
}
on_channels!(file file_without_syncs jdbc);

#[test]
fn events_that_a_repair_puts_back_are_new_to_the_sink() {
    let (dir, database) = (tempdir().unwrap(), Database::new());
    let (queue, aside) = (dir.path().join("queue"), dir.path().join("aside"));
    let channel = file(&queue);
    put_heartbeats(&*channel, 50);
    write_and_crash(&*channel, &database);
    drop(channel);
    drop(file(&queue));

    let mut files = fs::read_dir(queue.join("data")).unwrap().map(|entry| entry.unwrap().path());
    let segment = files.find(|path| path.to_str().unwrap().contains("/0000000001-")).unwrap();
    fs::rename(&segment, &aside).unwrap();
    deliver(&file(&queue), &database);
    assert_eq!(count(&database, "lines"), 50);

    fs::rename(&aside, &segment).unwrap();
    inspect(&queue, &["repair", "--apply"]);
    let channel = file(&queue);
    write_and_crash(&*channel, &database);
    deliver(&channel, &database);
    assert_eq!(count(&database, "lines"), 50 + 50);
}

/// See `tests/upgrade`. Its `backlog` and `table` channels hold 200 lines each.
const RELEASED: &[u8] = include_bytes!("../upgrade/killed-agent-45b2dfa.tar.gz");

#[test]
fn a_position_that_commit_45b2dfa_stored_still_prevents_duplicates() {
    let dir = tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(RELEASED)).unpack(dir.path()).unwrap();
    for (open, path, id) in
        [(file as Open, "channels/backlog", 7025371399068684056i64), (jdbc, "channels", 7995025775307273055)]
    {
        // What that release's sink stored when it had written the last two lines of either channel.
        let database = Database::new();
        database.sql(
            "CREATE TABLE logchute_position (channel BIGINT NOT NULL, target TEXT NOT NULL, \
             version BIGINT NOT NULL, written BLOB NOT NULL, PRIMARY KEY (channel, target))",
        );
        database.sql(&format!(
            "INSERT INTO logchute_position VALUES ({id}, 'lines', 1, x'C601B246149D88869DC601683F61FC836592CE')"
        ));
        put(&*open(&dir.path().join(path)), &[Event::new("new")]);
        deliver(&open(&dir.path().join(path)), &database);
        let expected = (0..198).map(|number| format!("line {number:04}")).chain(["new".into()]);
        assert_eq!(database.sql("SELECT body FROM lines ORDER BY rowid"), Vec::from_iter(expected), "{path}");
    }

    // That release's cursor says which of its marks can be forgotten.
    let database = Database::new();
    for suffix in ["", "-wal"] {
        let (from, to) = (format!("out/rows.db{suffix}"), format!("test.db{suffix}"));
        fs::copy(dir.path().join(from), database.0.path().join(to)).unwrap();
    }
    let queue = dir.path().join("channels/rows");
    assert!(inspect(&queue, &["stat"]).contains("last delivered events 100-199"));
    let channel = file(&queue);
    put_heartbeats(&*channel, 1);
    deliver(&channel, &database);
    assert_eq!(count(&database, "lines"), 201);
    assert_eq!(database.sql("SELECT length(written) FROM logchute_position"), ["10"]);
    drop(channel);
    assert!(inspect(&queue, &["stat"]).contains("last delivered events 200"));
}
