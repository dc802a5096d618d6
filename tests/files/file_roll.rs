//! file_roll.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, ChannelError, Cursor, CursorStore, CursorUpdate, Delivery, Environment};
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::{Fault, Op, SimDisk};
use logchute::{Batch, Event};

use crate::rig::{Settings, file_roll, memory_channel, names};

struct Rig {
    disk: SimDisk,
    channel: Arc<dyn Channel>,
    driver: SinkDriver,
}

impl Rig {
    fn new(settings: Settings<'_>) -> Self {
        let (disk, channel) = (SimDisk::new(1), memory_channel(1000));
        let environment = Environment::on("k1", disk.fs());
        let driver = SinkDriver::new(
            &environment,
            file_roll(settings, &environment),
            Link::new("c1", channel.clone()),
        );
        Self { disk, channel, driver }
    }

    /// Queues the events, and says whether the sink's next step works.
    fn deliver(&mut self, events: &[Event]) -> bool {
        self.channel.put_batch(&events.iter().collect(), "source:test", &[]).unwrap();
        self.driver.step(Duration::ZERO).is_ok()
    }
}

fn contents(disk: &SimDisk) -> Vec<String> {
    disk.files().iter().map(|path| String::from_utf8(disk.read(path).unwrap()).unwrap()).collect()
}

#[test]
fn files_roll_on_time_and_none_is_empty() {
    let mut rig = Rig::new(&[("sink.pathManager.prefix", "web-"), ("sink.pathManager.extension", "log")]);
    for (events, seconds) in
        [(&[Event::new("a")][..], 29), (&[Event::new("b")], 2), (&[], 90), (&[Event::new("c")], 0)]
    {
        assert!(rig.deliver(events));
        rig.disk.advance_clock(Duration::from_secs(seconds));
    }
    rig.driver.stop().unwrap();
    assert_eq!(contents(&rig.disk), ["a\nb\n", "c\n"]);
    let second = &names(&rig.disk, "/out")[1];
    assert!(second.starts_with("web-1") && second.ends_with("-2.log"), "{second}");
    assert_eq!(rig.channel.cursors("sink:k1").unwrap(), []);
}

#[test]
fn rolltime_names_never_overwrite() {
    let mut rig = Rig::new(&[("sink.pathManager", "ROLLTIME")]);
    for body in ["a", "b"] {
        assert!(rig.deliver(&[Event::new(body)]));
        rig.driver.stop().unwrap();
    }
    assert_eq!(contents(&rig.disk), ["a\n", "b\n"]);
    assert_eq!(
        names(&rig.disk, "/out")[1].split_once('-').map(|(time, count)| (time.len(), count)),
        Some((14, "2"))
    );
}

#[test]
fn a_failure_at_any_step_repeats_nothing_and_leaves_no_empty_file() {
    for op in [Op::Create, Op::Write, Op::Sync, Op::SyncDir, Op::Stat] {
        for spared in 0..6 {
            let mut rig = Rig::new(&[("sink.rollInterval", "1")]);
            rig.disk.inject(Fault::io_error(op).after(spared).times(1));
            rig.disk.inject(Fault::short_writes());
            for body in ["aaaa", "bbbb", "cccc", "dddd", "eeee", "ffff"] {
                assert!(rig.deliver(&[Event::new(body)]) || rig.deliver(&[]));
                rig.disk.advance_clock(Duration::from_millis(600));
            }
            rig.disk.drop_caches();
            assert_eq!(
                contents(&rig.disk).concat(),
                "aaaa\nbbbb\ncccc\ndddd\neeee\nffff\n",
                "{op:?} after {spared}"
            );
            assert!(contents(&rig.disk).iter().all(|file| !file.is_empty()));
        }
    }
}

#[test]
fn a_failed_close_leaves_committed_events_readable() {
    let mut rig = Rig::new(&[]);
    assert!(rig.deliver(&[Event::new("a")]));
    rig.channel.close().unwrap();
    assert!(rig.driver.stop().is_err());
    assert_eq!(contents(&rig.disk.crash(logchute::fs::sim::Crash::PowerCutLosingAll)), ["a\n"]);
}

#[test]
fn a_file_that_is_deleted_or_emptied_under_the_sink_is_left_for_a_new_one() {
    let mut rig = Rig::new(&[("sink.rollInterval", "0")]);
    assert!(rig.deliver(&[Event::new("a")]));
    rig.disk.fs().remove_file(&rig.disk.files()[0]).unwrap();
    assert!(rig.deliver(&[Event::new("b")]));
    rig.disk.write(&rig.disk.files()[0], "").unwrap();
    assert!(rig.deliver(&[Event::new("c")]));
    assert_eq!(contents(&rig.disk), ["", "c\n"]);
}

#[test]
fn each_avro_schema_gets_its_own_file() {
    let mut rig = Rig::new(&[("sink.serializer", "avro")]);
    let record = |schema| Event::new([2]).with_header("flume.avro.schema.literal", schema);
    assert!(rig.deliver(&[record("\"int\""), record("\"long\""), record("\"long\"")]));
    let count = |path| apache_avro::Reader::new(&rig.disk.read(path).unwrap()[..]).unwrap().flatten().count();
    assert_eq!(rig.disk.files().iter().map(count).collect::<Vec<_>>(), [1, 2]);
}

/// Cursors that a test can tamper with.
#[derive(Default)]
struct Cursors(RefCell<Vec<Cursor>>);

impl CursorStore for Cursors {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        Ok(self.0.borrow().clone())
    }

    fn store(&self, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        for CursorUpdate { key, value } in updates.iter().cloned() {
            self.0.borrow_mut().retain(|cursor| cursor.key != key);
            self.0.borrow_mut().extend(value.map(|value| Cursor { key, value, suspect: false }));
        }
        Ok(())
    }
}

/// The files after the sink dies with one take committed and one not, `meddle` acts, and the sink starts.
fn recover_after(meddle: impl FnOnce(&SimDisk, &mut Cursor)) -> Option<Vec<String>> {
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let mut sink = file_roll(&[], &Environment::on("k1", disk.fs()));
    sink.start(&cursors).unwrap();
    for (body, commits) in [("kept", true), ("undone", false)] {
        let mut delivery = Delivery::new(&cursors, None);
        sink.write(&Batch::from_iter([&Event::new(body)]), &mut delivery)
            .and_then(|()| sink.flush())
            .unwrap();
        cursors.store(if commits { &delivery.cursors } else { &[] }).unwrap();
    }
    sink.abort();
    meddle(&disk, &mut cursors.0.borrow_mut()[0]);
    sink.start(&cursors).ok().map(|()| contents(&disk))
}

#[test]
fn recovery_cuts_only_its_own_file_and_only_on_a_sound_cursor() {
    assert_eq!(recover_after(|_, _| {}).unwrap(), ["kept\n"]);
    assert_eq!(recover_after(|_, cursor| cursor.suspect = true).unwrap(), ["kept\nundone\n"]);
    let rewrite = |disk: &SimDisk, _: &mut Cursor| disk.write(&disk.files()[0], "someone else's\n").unwrap();
    assert_eq!(recover_after(rewrite).unwrap(), ["someone else's\n"]);
    let replace = |disk: &SimDisk, _: &mut Cursor| {
        disk.fs().replace_file(&disk.files()[0], b"kept\nand added\n", logchute::fs::Privacy::Umask).unwrap();
    };
    assert_eq!(recover_after(replace).unwrap(), ["kept\nand added\n"]);
    assert_eq!(recover_after(|_, cursor| cursor.value.version = 2), None);
}

#[test]
fn recovery_leaves_more_than_one_step_can_have_written() {
    let extend = |disk: &SimDisk, _: &mut Cursor| {
        disk.fs().open(&disk.files()[0], logchute::fs::Open::Write).unwrap().set_len(81 << 20).unwrap();
    };
    assert_eq!(recover_after(extend).unwrap()[0].len(), 81 << 20);
}

#[test]
fn a_failed_disk_stops_the_sink_only_until_it_is_given_another_directory() {
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let sink_in = |directory| file_roll(&[("sink.directory", directory)], &Environment::on("k1", disk.fs()));
    let mut sink = sink_in("/out/old");
    sink.start(&cursors).unwrap();
    sink.write(&Batch::from_iter([&Event::new("a")]), &mut Delivery::new(&cursors, None)).unwrap();
    disk.inject(Fault::io_error(Op::Open).on("/out/old/"));
    assert!(sink.start(&cursors).is_err());
    assert_eq!(cursors.load().unwrap().len(), 1);
    sink_in("/out").start(&cursors).unwrap();
    assert_eq!(cursors.load().unwrap(), []);
}
