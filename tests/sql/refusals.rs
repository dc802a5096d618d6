//! Whose fault a refused row is, on the `Database` of the module that includes this file.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute::api::{Channel, ComponentError, Environment};
use logchute::channel::memory::{self, MemoryChannel};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::fs::sim::SimDisk;
use logchute::{Event, FileChannel};
use tempfile::{TempDir, tempdir};

use super::Database;
use crate::support::{Settings, build_sink, lines, numbered, put};

/// A sink behind its real driver, with a clock that moves only between attempts.
pub struct Flow {
    pub database: Database,
    channel: Arc<dyn Channel>,
    /// The dead letters' channel, which the driver may close and open anew, and the bodies taken from it.
    dead_letters: Arc<Mutex<Arc<dyn Channel>>>,
    dead: Vec<String>,
    driver: SinkDriver,
    clock: SimDisk,
    _dir: TempDir,
}

impl Flow {
    pub fn new(statements: &[&str], settings: Settings) -> Self {
        Self::over(on_file, statements, settings)
    }

    fn over(channel: fn(&Path) -> Arc<dyn Channel>, statements: &[&str], settings: Settings) -> Self {
        let (database, dir, clock) = (Database::new(), tempdir().unwrap(), SimDisk::new(1));
        statements.iter().for_each(|statement| drop(database.sql(statement)));
        let (channel, url) = (channel(dir.path()), database.url());
        let env = Environment::on("k1", clock.fs());
        let (sink, _) =
            build_sink("sql", &[&[("url", url.as_str()), ("table", "logs")], settings].concat(), &env)
                .unwrap();
        let dead_letters = Arc::new(Mutex::new(in_memory(dir.path())));
        let latest = Arc::clone(&dead_letters);
        let open = move || {
            let channel = in_memory(Path::new(""));
            *latest.lock().unwrap() = Arc::clone(&channel);
            Ok(channel)
        };
        let driver = SinkDriver::new(&env, sink, Link::new("c1", channel.clone()))
            .with_dead_letters(DeadLetters::new("memory", open));
        Self { database, channel, dead_letters, dead: Vec::new(), driver, clock, _dir: dir }
    }

    #[allow(dead_code, reason = "each test binary uses a part")]
    pub fn restart(&mut self) {
        self.driver.stop().unwrap();
    }

    pub fn put(&self, events: &[Event]) {
        put(&*self.channel, events);
    }

    pub fn put_bodies(&self, bodies: &[&str]) {
        self.put(&bodies.iter().map(|body| Event::new(*body)).collect::<Vec<_>>());
    }

    /// Drains the channel, trying again after each pause in seconds.
    pub fn drain(&mut self, pauses: &[u64]) -> Result<(), ComponentError> {
        let mut pauses = pauses.iter();
        loop {
            match self.driver.step(Duration::ZERO) {
                Ok(0) => return Ok(()),
                Ok(_) => self.take_dead_letters(),
                Err(error) => self.clock.advance_clock(Duration::from_secs(*pauses.next().ok_or(error)?)),
            }
        }
    }

    pub fn bodies(&self) -> Vec<String> {
        self.database.sql("SELECT body FROM logs ORDER BY body")
    }

    pub fn dead(&self) -> Vec<String> {
        self.dead.clone()
    }

    fn take_dead_letters(&mut self) {
        let channel = self.dead_letters.lock().unwrap();
        let mut take = channel.start_take();
        if channel.check().is_ok() && take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap() > 0 {
            self.dead.extend(take.events().iter().map(|event| String::from_utf8_lossy(event.body).into()));
            take.commit("", &[]).unwrap();
        }
    }
}

fn in_memory(_: &Path) -> Arc<dyn Channel> {
    let options = memory::Options { capacity: 10_000, transaction_capacity: 10_000, ..Default::default() };
    Arc::new(MemoryChannel::new(options))
}

/// A flow whose table has a trigger that refuses bodies that begin with `bad`, and all while `closed` has a row.
fn guarded(channel: fn(&Path) -> Arc<dyn Channel>, settings: Settings) -> Flow {
    let flow =
        Flow::over(channel, &["CREATE TABLE logs (body TEXT)", "CREATE TABLE closed (n INTEGER)"], settings);
    flow.database.refuse_when("NEW.body LIKE 'bad%' OR EXISTS (SELECT 1 FROM closed)");
    flow
}

fn on_file(dir: &Path) -> Arc<dyn Channel> {
    Arc::new(FileChannel::open(dir).unwrap())
}

/// Pauses that add up to a day.
pub const A_DAY: &[u64] = &[1, 5, 30, 30, 30, 30, 86_400];

#[test]
fn a_row_that_a_trigger_singles_out_is_dead_lettered_and_the_rest_written_once() {
    for channel in [on_file, in_memory] {
        for settings in [&[][..], &[("batchSize", "1")], &[("batchSize", "2")]] {
            let mut flow = guarded(channel, settings);
            flow.put_bodies(&["bad 1", "a", "b", "bad 2", "bad 3", "c", "bad 4"]);
            flow.drain(&[0; 9]).unwrap_err();
            flow.put_bodies(&["d"]);
            flow.drain(&[0; 3]).unwrap();
            assert_eq!(flow.bodies(), ["a", "b", "c", "d"]);
            assert_eq!(flow.dead(), ["bad 1", "bad 2", "bad 3", "bad 4"]);
        }
    }
}

#[test]
fn a_bad_last_row_is_dead_lettered_though_no_other_follows() {
    let mut flow = guarded(on_file, &[]);
    flow.put_bodies(&["a", "bad"]);
    flow.drain(&[0, 5, 5, 5]).unwrap();
    assert_eq!((flow.bodies(), flow.dead()), (vec!["a".into()], vec!["bad".into()]));
}

#[test]
fn a_long_run_of_bad_rows_does_not_hide_the_good_ones_behind_it() {
    let mut flow = guarded(on_file, &[]);
    flow.put(&[vec![Event::new("bad"); 100], numbered(0..3)].concat());
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead().len()), (lines(0..3), 100));
}

#[test]
fn a_trigger_that_refuses_every_row_dead_letters_none() {
    for count in [1, 500] {
        let mut flow = guarded(on_file, &[]);
        flow.put(&numbered(0..1));
        flow.drain(&[]).unwrap();
        flow.database.sql("INSERT INTO closed VALUES (1)");
        flow.put(&numbered(1..1 + count));
        let error = flow.drain(A_DAY).unwrap_err().to_string();
        assert!(error.contains("the trigger says no"), "{error}");
        flow.database.sql("DELETE FROM closed");
        flow.drain(&[]).unwrap();
        assert_eq!((flow.bodies(), flow.dead()), (lines(0..1 + count), vec![]));
    }
}

#[test]
fn a_rule_about_a_column_that_the_sink_does_not_write_dead_letters_nothing() {
    for column in ["other TEXT NOT NULL", "other INTEGER DEFAULT 0 CHECK (other > 0)"] {
        let mut flow = Flow::new(&[&format!("CREATE TABLE logs (body TEXT, {column})")], &[]);
        flow.put(&numbered(0..3));
        flow.drain(A_DAY).unwrap_err();
        flow.database.sql("DROP TABLE logs");
        flow.drain(&[]).unwrap();
        assert_eq!((flow.database.sql("SELECT count(*) FROM logs"), flow.dead()), (vec!["3".into()], vec![]));
    }
}
