//! file_roll.

#[path = "sink_trials.rs"]
pub mod trials;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, ChannelError, Cursor, CursorStore, CursorUpdate, Delivery, Environment};
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::{Batch, Event};

use self::trials::{Trial, avro_bodies, moments, open_channel, text_lines};
use crate::rig::{file_roll, memory_channel, names};
use crate::support::Settings;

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
    assert_eq!(contents(&rig.disk.crash(Crash::PowerCutLosingAll)), ["a\n"]);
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

#[test]
fn events_wait_for_a_schema_that_cannot_be_read_now() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("a.avsc");
    let setting = format!("hdfs://nn/a.avsc {}", copy.display());
    let mut rig = Rig::new(&[("sink.serializer", "avro"), ("sink.serializer.localSchemas.a", &setting)]);
    let record = |key, value| Event::new([2]).with_header(key, value);
    let by_url = record("flume.avro.schema.url", "hdfs://nn/a.avsc");
    assert!(!rig.deliver(&[record("flume.avro.schema.literal", "\"int\""), by_url]));
    std::fs::write(copy, "\"int\"").unwrap();
    assert!(rig.deliver(&[]));
    let count = |path| apache_avro::Reader::new(&rig.disk.read(path).unwrap()[..]).unwrap().flatten().count();
    assert_eq!(rig.disk.files().iter().map(count).collect::<Vec<_>>(), [2]);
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
fn recovery_keeps_what_another_program_appended() {
    let append = |disk: &SimDisk, _: &mut Cursor| disk.append(&disk.files()[0], "theirs\n").unwrap();
    assert_eq!(recover_after(append).unwrap(), ["kept\nundone\ntheirs\n"]);
    // The sink died before its write, and these bytes lie exactly where that would have.
    for theirs in ["kept\ntheirs\n", "kept\nundo\n"] {
        let append = |disk: &SimDisk, _: &mut Cursor| disk.write(&disk.files()[0], theirs).unwrap();
        assert_eq!(recover_after(append).unwrap(), [theirs]);
    }
}

#[test]
fn a_line_that_is_appended_just_before_a_write_is_not_overwritten() {
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let mut sink = file_roll(&[], &Environment::on("k1", disk.fs()));
    sink.start(&cursors).unwrap();
    sink.write(&Batch::from_iter([&Event::new("ours")]), &mut Delivery::new(&cursors, None)).unwrap();
    disk.append(&disk.files()[0], "them\n").unwrap();
    assert!(sink.flush().unwrap_err().to_string().contains("another program"));
    sink.start(&cursors).unwrap();
    assert_eq!(contents(&disk), ["them\n"]);
}

fn trial(settings: Settings<'_>, sinks: &[&str], stride: usize, run: impl FnOnce(&Trial<'_>)) {
    let is_avro = settings.iter().any(|(_, value)| *value == "avro_event");
    let read = |file: &[u8]| match is_avro {
        true => avro_bodies(file),
        false => text_lines(file).iter().map(|line| line.rsplit("} ").next().unwrap().to_owned()).collect(),
    };
    let build = |env: &Environment| file_roll(&[settings, &[("sink.batchSize", "4")]].concat(), env);
    run(&Trial { label: format!("{settings:?}"), build: &build, read: &read, sinks, stride });
}

#[test]
fn crashes_repeat_nothing_with_two_sinks_on_a_channel() {
    trial(&[], &["k1", "k2"], 1, |trial| trial.crashes());
}

#[test]
fn a_long_event_leaves_a_full_disk() {
    trial(&[], &["k1"], 1, |trial| trial.long_event_on_a_full_disk());
}

#[test]
fn crashes_and_restores_are_survived_with_every_serializer() {
    let avro = |codec| vec![("sink.serializer", "avro_event"), ("sink.serializer.compressionCodec", codec)];
    for settings in
        [vec![("sink.serializer", "header_and_text")], avro("null"), avro("deflate"), avro("snappy")]
    {
        trial(&settings, &["k1"], 5, |trial| {
            trial.crashes();
            trial.restores(None);
        });
    }
}

#[test]
fn a_restored_channel_takes_nothing_from_the_output() {
    for sinks in [&["k1"][..], &["k1", "k2"]] {
        trial(&[], sinks, 1, |trial| trial.restores(None));
        trial(&[], sinks, 2, |trial| trial.restores(Some("appended to")));
    }
}

fn driver(channel: Arc<dyn Channel>, environment: &Environment) -> SinkDriver {
    SinkDriver::new(environment, file_roll(&[], environment), Link::new("c1", channel))
}

#[test]
fn a_crash_within_a_very_long_event_leaves_it_once() {
    let (disk, event) = (SimDisk::new(1), Event::new(vec![b'x'; 9 << 20]));
    let channel = open_channel(&disk);
    channel.put_batch(&Batch::from_iter([&event]), "", &[]).unwrap();
    let deliver =
        |channel, disk: &SimDisk| driver(channel, &Environment::on("k1", disk.fs())).step(Duration::ZERO);
    let mut syncs = moments(&disk, || assert_eq!(deliver(channel, &disk).unwrap(), 1));
    syncs.retain(|(operation, _)| operation.starts_with("Sync /out/"));
    assert_eq!(syncs.len(), 3);
    for (_, moment) in syncs {
        let disk = moment.image(Crash::PowerCut, 0);
        assert_eq!(deliver(open_channel(&disk), &disk).unwrap(), 1);
        let lengths =
            names(&disk, "/out").into_iter().map(|name| disk.read(format!("/out/{name}")).unwrap().len());
        assert_eq!(lengths.collect::<Vec<_>>(), [event.body.len() + 1]);
    }
}

#[test]
fn a_channel_on_a_full_disk_drains() {
    let (channel_disk, disk) = (SimDisk::new(1), SimDisk::new(2));
    let (channel, batch) =
        (open_channel(&channel_disk), Batch::from_iter([&Event::new(vec![b'x'; 1 << 20])]));
    (0..40).for_each(|_| _ = channel.put_batch(&batch, "", &[]).unwrap());
    channel_disk.fill();
    let mut driver = driver(channel.clone(), &Environment::on("k1", disk.fs()));
    while driver.step(Duration::ZERO).unwrap() > 0 {}
    assert_eq!(channel.len(), 0);
}

#[test]
fn a_cursor_from_before_intents_opens_and_cuts_nothing() {
    let (disk, channel) = (SimDisk::new(1), memory_channel(10));
    disk.write("/out/1-1", "kept\nunproven\n").unwrap();
    let inode = disk.fs().metadata("/out/1-1".as_ref()).unwrap().id.inode as u8;
    let bytes = [&b"\x08/out/1-1\x01"[..], &[inode], b"\x05\x05\xcc\x97\xbe\xda\x0d"].concat();
    channel.commit_cursors("sink:k1", &[CursorUpdate::set("1-1", 1, bytes)]).unwrap();
    driver(channel.clone(), &Environment::on("k1", disk.fs())).start().unwrap();
    assert_eq!(
        (contents(&disk), channel.cursors("sink:k1").unwrap()),
        (vec!["kept\nunproven\n".into()], vec![])
    );
}

#[test]
fn a_file_that_cannot_be_cut_holds_up_no_events_and_is_cut_later() {
    let (disk, channel) = (SimDisk::new(1), memory_channel(10));
    let environment = Environment::on("k1", disk.fs());
    let mut rig = Rig { disk: disk.clone(), channel: channel.clone(), driver: driver(channel, &environment) };
    assert!(rig.deliver(&[Event::new("a")]));
    disk.inject(Fault::io_error(Op::Sync).times(1));
    disk.inject(Fault::denied(Op::SetLen));
    assert!(!rig.deliver(&[Event::new("b")]) && rig.deliver(&[Event::new("c")]));
    assert_eq!(contents(&disk), ["a\nb\n", "b\nc\n"]);
    assert!(environment.stalls.oldest().unwrap().0.message.contains("cannot cut back"));

    disk.clear_faults();
    disk.advance_clock(Duration::from_secs(5));
    assert!(rig.deliver(&[]) && environment.stalls.oldest().is_none());
    assert_eq!(contents(&disk), ["a\n", "b\nc\n"]);
}

#[test]
fn a_file_on_a_failed_disk_is_given_up_once_the_sink_has_another_directory() {
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let sink_in = |directory| file_roll(&[("sink.directory", directory)], &Environment::on("k1", disk.fs()));
    let mut sink = sink_in("/out/old");
    sink.start(&cursors).unwrap();
    sink.write(&Batch::from_iter([&Event::new("a")]), &mut Delivery::new(&cursors, None)).unwrap();
    disk.inject(Fault::io_error(Op::Open).on("/out/old/"));
    sink.start(&cursors).unwrap();
    assert_ne!(cursors.load().unwrap(), []);
    sink_in("/out").start(&cursors).unwrap();
    assert_eq!(cursors.load().unwrap(), []);
}

#[test]
fn with_too_many_files_that_cannot_be_cut_it_begins_no_more() {
    let mut rig = Rig::new(&[]);
    rig.disk.inject(Fault::denied(Op::Remove));
    rig.disk.inject(Fault::io_error(Op::Write));
    assert!(!rig.deliver(&[Event::new("a")]));
    assert!((0..105).all(|_| !rig.deliver(&[])));
    assert_eq!(rig.disk.files().len(), 101);

    rig.disk.clear_faults();
    assert!(rig.deliver(&[]));
    assert_eq!(contents(&rig.disk), ["a\n"]);
}

#[test]
fn events_that_add_no_byte_leave_no_file() {
    for settings in [("sink.serializer", "avro"), ("sink.serializer.appendNewline", "false")] {
        let (disk, cursors) = (SimDisk::new(1), Cursors::default());
        let mut sink = file_roll(&[settings], &Environment::on("k1", disk.fs()));
        sink.start(&cursors).unwrap();
        sink.write(&Batch::from_iter([&Event::new("")]), &mut Delivery::new(&cursors, None)).unwrap();
        sink.flush().and_then(|()| sink.stop(&cursors)).unwrap();
        assert_eq!((disk.files(), cursors.load().unwrap()), (vec![], vec![]), "{settings:?}");
    }
}

#[test]
fn a_batch_of_many_schemas_writes_each_file_before_it_opens_the_next() {
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let mut sink = file_roll(&[("sink.serializer", "avro")], &Environment::on("k1", disk.fs()));
    let records = ["int", "long", "int", "long"]
        .map(|kind| Event::new([2]).with_header("flume.avro.schema.literal", &format!("{kind:?}")));
    sink.start(&cursors).unwrap();
    sink.write(&records.iter().collect(), &mut Delivery::new(&cursors, None)).unwrap();
    let is_written = |path| !disk.read(path).unwrap().is_empty();
    assert_eq!(disk.files().iter().map(is_written).collect::<Vec<_>>(), [true, true, true, false]);

    // Their take has not committed.
    sink.start(&cursors).unwrap();
    assert_eq!(contents(&disk), [""; 0]);
}

#[test]
fn cursors_keep_their_layout() {
    // The CRC-32 of the line is 0xddeaa107.
    const SUM: &[u8] = b"\x07\xa1\xea\xdd";
    const SUM_AS_NUMBER: &[u8] = b"\x87\xc2\xaa\xef\x0d";
    let (disk, cursors) = (SimDisk::new(1), Cursors::default());
    let mut sink = file_roll(&[], &Environment::on("k1", disk.fs()));
    sink.start(&cursors).unwrap();
    let mut delivery = Delivery::new(&cursors, None);
    sink.write(&Batch::from_iter([&Event::new("a")]), &mut delivery).unwrap();

    let name = names(&disk, "/out").remove(0);
    let (path, intent) = (format!("/out/{name}"), format!("intent/{name}"));
    let inode = disk.fs().metadata(path.as_ref()).unwrap().id.inode as u8;
    let record = |rest: &[u8]| [&[path.len() as u8], path.as_bytes(), &[1, inode], rest].concat();
    let stored =
        cursors.load().unwrap().into_iter().map(|it| CursorUpdate { key: it.key, value: Some(it.value) });
    let write = CursorUpdate::set(&intent, 1, [b"\0\0\x02\0\x01", SUM].concat());
    assert_eq!(Vec::from_iter(stored), [CursorUpdate::set(&name, 1, record(b"\0\0\0")), write]);
    let grown = CursorUpdate::set(&name, 1, record(&[b"\x02\x02", SUM_AS_NUMBER].concat()));
    assert_eq!(delivery.cursors, [grown, CursorUpdate::delete(intent)]);
}

#[test]
fn a_failed_write_is_taken_back_for_good() {
    let mut rig = Rig::new(&[]);
    assert!(rig.deliver(&[Event::new("a")]));
    rig.disk.set_free_space(4096);
    assert!(!rig.deliver(&[Event::new(vec![b'b'; 20_000])]));
    (0..20).for_each(|variant| assert_eq!(contents(&rig.disk.image(Crash::PowerCut, variant)), ["a\n"]));
}
