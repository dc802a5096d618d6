//! The `sql` sink, on the `Database` of the module that includes this file.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, ComponentError, Environment, Take};
use logchute::channel::memory::{self, MemoryChannel};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::{Event, FileChannel};
use tempfile::{TempDir, tempdir};

use super::Database;
use crate::support::{Settings, SteppedSink, build_sink, lines, numbered, put};

pub struct Site {
    pub database: Database,
    pub channel: FileChannel,
    dir: TempDir,
}

impl Site {
    /// With a table `logs` of these columns, if there are any.
    pub fn new(columns: &str) -> Self {
        let (database, dir) = (Database::new(), tempdir().unwrap());
        if !columns.is_empty() {
            database.sql(&format!("CREATE TABLE logs ({columns})"));
        }
        Self { database, channel: FileChannel::open(dir.path().join("channel")).unwrap(), dir }
    }

    pub fn try_sink(&self, name: &str, settings: Settings) -> Result<SteppedSink<'_>, ComponentError> {
        let url = self.database.url();
        let settings = [&[("url", url.as_str()), ("table", "logs")], settings].concat();
        SteppedSink::try_start("sql", &settings, &self.channel, &Environment::new(name))
    }

    pub fn sink(&self, settings: Settings) -> SteppedSink<'_> {
        self.try_sink("k1", settings).unwrap()
    }

    /// Opens the channel anew, drains it through a driver, and returns the dead letters.
    fn drain_with_runner(&self) -> Vec<Event> {
        Channel::close(&self.channel).unwrap();
        let link = Link::new("c1", Arc::new(FileChannel::open(self.dir.path().join("channel")).unwrap()));
        let (env, dead) = (Environment::new("k1"), Arc::new(MemoryChannel::new(memory::Options::default())));
        let (sink, _) = build_sink("sql", &[("url", &self.database.url()), ("table", "logs")], &env).unwrap();
        let kept = Arc::clone(&dead);
        let dead_letters = DeadLetters::new("memory", move || Ok(kept.clone()));
        let mut driver = SinkDriver::new(&env, sink, link).with_dead_letters(dead_letters);
        while driver.step(Duration::ZERO).unwrap() > 0 {}
        let mut take = dead.start_take();
        take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap();
        take.events().iter().map(|event| event.to_event()).collect()
    }

    fn hold(&self, events: usize) -> Box<dyn Take + '_> {
        let mut take = self.channel.start_take();
        assert_eq!(take.fill(events, usize::MAX, Duration::ZERO).unwrap(), events);
        take
    }

    pub fn bodies(&self) -> Vec<String> {
        self.database.sql("SELECT body FROM logs ORDER BY body")
    }
}

#[test]
fn names_and_values_are_never_taken_for_sql() {
    let site = Site::new("body TEXT");
    let hostile = "x'); DROP TABLE logs; -- $1 ?";
    put(&site.channel, &[Event::new("").with_header("h", hostile)]);
    let names =
        [("table", "a\"; DROP TABLE logs; --"), ("columns.select \" $2", "h"), ("bodyColumn", "none")];
    site.sink(&names).drain(9).unwrap();
    assert_eq!(site.database.sql(r#"SELECT "select "" $2" FROM "a""; DROP TABLE logs; --""#), [hostile]);
    assert_eq!(site.bodies(), [""; 0]);
}

#[test]
fn a_row_is_written_once_whatever_the_batches_after_a_crash() {
    let site = Site::new("body TEXT");
    put(&site.channel, &numbered(0..100));
    for (committed, uncommitted) in [(10, 40), (7, 3), (25, 50)] {
        let mut sink = site.sink(&[]);
        sink.step(committed, true).unwrap();
        sink.step(uncommitted, false).unwrap();
    }
    site.sink(&[]).drain(19).unwrap();
    assert_eq!(site.bodies(), lines(0..100));
    assert_eq!(
        site.database.sql("SELECT length(written) FROM logchute_position"),
        ["9"],
        "only the last take"
    );
}

#[test]
fn sinks_that_share_a_table_neither_repeat_nor_skip() {
    let site = Site::new("body TEXT");
    put(&site.channel, &numbered(0..30));
    let (mut first, mut second) = (site.sink(&[]), site.try_sink("k2", &[]).unwrap());
    first.step(5, false).unwrap();
    let held = site.hold(10);
    second.drain(9).unwrap();
    drop(held);
    second.drain(9).unwrap();
    assert_eq!(site.bodies(), lines(0..30));
}

#[test]
fn other_events_under_the_same_numbers_are_not_skipped() {
    let mut site = Site::new("body TEXT");
    Channel::close(&site.channel).unwrap();
    let [original, copy] = ["channel", "copy"].map(|name| site.dir.path().join(name));
    crate::support::copy_dir(&original, &copy);
    for (dir, numbers) in [(original, 0..5), (copy, 5..10)] {
        site.channel = FileChannel::open(dir).unwrap();
        put(&site.channel, &numbered(numbers));
        site.sink(&[]).drain(9).unwrap();
    }
    assert_eq!(site.bodies(), lines(0..10));
}

#[test]
fn refused_rows_are_rejected_and_the_rest_written_once() {
    let site = Site::new("body TEXT CHECK (body NOT IN ('event 000000', 'event 000500', 'event 000501'))");
    put(&site.channel, &numbered(0..1000));
    // The rows between the bad ones are written, and a crash comes before their take commits.
    let first = site.hold(1);
    site.sink(&[]).step(400, false).unwrap();
    drop(first);
    let letters = site.drain_with_runner();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|event| event.body.escape_ascii().to_string())),
        [lines(0..1), lines(500..502)].concat()
    );
    let reason = letters[0].headers.get("logchute.dead.reason").unwrap();
    assert!(reason.to_lowercase().contains("constraint"), "{reason}");
    let marks = site.database.sql("SELECT length(written) FROM logchute_position");
    assert!(marks[0].parse::<usize>().unwrap() < 500 * 9, "more than the last take is remembered: {marks:?}");
    assert_eq!(site.bodies(), [lines(1..500), lines(502..1000)].concat());
}

#[test]
fn a_missing_table_or_column_rejects_nothing() {
    let site = Site::new("body TEXT");
    let failure = |settings| site.try_sink("k1", settings).map(drop).unwrap_err().to_string();
    assert!(failure(&[("columns.host", "host")]).contains("has no column `host`, only: body"));
    assert!(failure(&[("table", "other"), ("createTable", "false")]).contains("there is no table \"other\""));

    put(&site.channel, &numbered(0..3));
    let mut sink = site.sink(&[]);
    site.database.sql("ALTER TABLE logs RENAME TO away");
    sink.drain(9).unwrap_err();
    site.database.sql("ALTER TABLE away RENAME TO logs");
    sink.restart().unwrap();
    sink.drain(9).unwrap();
    assert_eq!((site.bodies(), sink.rejected), (lines(0..3), vec![]));
}

#[test]
fn a_channel_without_numbers_needs_no_position() {
    let (site, channel) = (Site::new("body TEXT"), MemoryChannel::new(memory::Options::default()));
    put(&channel, &numbered(0..3));
    SteppedSink::start("sql", &[("url", &site.database.url()), ("table", "logs")], &channel)
        .drain(9)
        .unwrap();
    assert_eq!(site.bodies(), lines(0..3));
}
