//! `stat`, `dump` and `export`, on both formats.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use logchute::api::CursorUpdate;
use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Damage, SimDisk};
use logchute::inspect::{Error, Filter, Format, Inspector, Origin, RecordType, Time};
use logchute::{Event, FileChannel};

use crate::fixture::{Fixture, READABLE};
use crate::specimen::*;

fn numbers(disk: &SimDisk, filter: Filter) -> Vec<u64> {
    export(&inspector(disk), Origin::Queue, &filter).into_iter().map(|(seq, _)| seq).collect()
}

#[test]
fn stat_tells_how_the_channel_stands() {
    let stat = inspector(&backlog(None)).stat().unwrap();
    assert_eq!((stat.queued_events, stat.queued_bytes), (53, 53 * event(0).view().size() as u64));
    assert_eq!((stat.numbers, stat.clean_stop, stat.locked_by), ((7..60).into(), true, None));

    let disk = backlog(Some(Crash::Kill));
    assert!(!inspector(&disk).stat().unwrap().clean_stop);
    let channel = open(&disk);
    let mut put = channel.begin_put();
    put.update_cursor("source:r1", CursorUpdate::set("file", 1, [0, 255]));
    put.commit().unwrap();
    let stat = inspector(&disk).stat().unwrap();
    assert!(stat.locked_by.is_some());
    assert_eq!((&*stat.cursors[0].owner, &*stat.cursors[0].value), ("source:r1", "0x00ff"));
}

#[test]
fn filters_choose_by_number_time_header_and_body() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..30);
    disk.advance_clock(Duration::from_secs(60));
    let between = disk.fs().now();
    disk.advance_clock(Duration::from_secs(60));
    put(&channel, 30..40);
    take(&channel, 2);

    let all = Filter::default;
    assert_eq!(
        numbers(&disk, Filter { numbers: Some([0..4, 38..99].into_iter().collect()), ..all() }),
        [2, 3, 38, 39]
    );
    assert_eq!(numbers(&disk, Filter { until: Some(between), ..all() }), Vec::from_iter(2..30));
    let headers = vec![("third".into(), Some("0".into()))];
    assert_eq!(numbers(&disk, Filter { since: Some(between), headers, ..all() }), [30, 33, 36, 39]);
    assert_eq!(numbers(&disk, Filter { headers: vec![("absent".into(), None)], ..all() }), [0; 0]);
    assert_eq!(
        numbers(&disk, Filter { body: Some("^event 00.7".parse().unwrap()), ..all() }),
        [7, 17, 27, 37]
    );
    assert!(inspector(&disk).stat().unwrap().oldest.unwrap() < Time(between));
}

#[test]
fn dump_follows_an_event_through_its_transactions() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5);
    channel.begin_take().take_batch(2, Duration::ZERO).unwrap();
    take(&channel, 3);
    let (filter, mut rows) = (Filter { numbers: Some((1..2).into()), ..Filter::default() }, Vec::new());
    let damage = inspector(&disk).dump(&[], &filter, |row| {
        assert!(row.time.is_some());
        rows.push((row.record_type, row.seq.to_string(), row.transaction.map(str::to_owned)));
        Ok(())
    });
    assert_eq!(damage.unwrap(), 0);
    use RecordType::*;
    let shown: Vec<_> = rows.iter().map(|(kind, seq, _)| (*kind, &**seq)).collect();
    assert_eq!(shown, [(Put, "1"), (Commit, "0-4"), (Rollback, "0-1"), (Take, "0-2"), (Commit, "0-2")]);
    assert!(rows[0].2 == rows[1].2 && rows[3].2 == rows[4].2 && rows[0].2 != rows[3].2);
}

#[test]
fn reading_beside_a_busy_channel_finds_no_damage() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { max_file_size: 32 << 10, minimum_required_space: 0, ..Options::new(dir.path()) };
    let (channel, stop) = (FileChannel::open_with(options.clone()).unwrap(), AtomicBool::new(false));
    put(&channel, 0..100);
    let inspector = Inspector::new(options).unwrap();
    let read = || {
        let (verdict, mut last) = (inspector.verify().unwrap(), None);
        let exported = inspector.export(Origin::Queue, &Filter::default(), |seq, found| {
            assert!(last.replace(seq) < Some(seq) && found.to_event() == event(seq));
            Ok(())
        });
        let damage = inspector.dump(&[], &Filter::default(), |_| Ok(())).unwrap();
        assert_eq!(damage, 0);
        assert_eq!(
            [verdict.findings, exported.unwrap().findings, inspector.stat().unwrap().findings].concat(),
            []
        );
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                read();
            }
        });
        for first in (100..2000).step_by(10).take_while(|_| !reader.is_finished()) {
            put(&channel, first..first + 10);
            take(&channel, 10);
        }
        stop.store(true, Ordering::Relaxed);
    });
}

#[test]
fn every_flume_fixture_exports_what_flume_delivered() {
    for name in READABLE {
        let fixture = Fixture::load(name);
        let disk = fixture.disk();
        let inspector = Inspector::new(fixture.options(&disk)).unwrap();
        fixture.assert_delivered(&queued(&inspector));
        let (stat, verdict) = (inspector.stat().unwrap(), inspector.verify().unwrap());
        assert_eq!((stat.format, stat.queued_events), (Format::Flume, fixture.expected.len() as u64));
        assert_eq!(verdict.findings, [], "{name}");
        let mut rows = 0;
        let damage = inspector.dump(&[], &Filter::default(), |_| {
            rows += 1;
            Ok(())
        });
        assert_eq!((damage.unwrap(), rows, disk.operations()), (0, verdict.records, 0), "{name}");
    }
}

#[test]
fn damage_in_flumes_log_is_named_and_read_past() {
    let fixture = Fixture::load("clean-stop");
    let (disk, victim) = (fixture.disk(), &fixture.expected[10]);
    let log = disk.read("/q/data/log-1").unwrap();
    let offset = log.windows(victim.body.len()).position(|bytes| bytes == victim.body).unwrap() as u64;
    disk.damage("/q/data/log-1", Damage::Flip { offset, mask: 1 }).unwrap();
    let verdict = inspector(&disk).verify().unwrap();
    assert_eq!((verdict.lost_events, verdict.findings.last().unwrap().segment), (1, Some(1)));
    let others: Vec<Event> = fixture.expected.iter().filter(|event| *event != victim).cloned().collect();
    assert!(queued(&inspector(&disk)) == others);
}

#[test]
fn what_is_no_readable_channel_is_refused() {
    assert!(matches!(inspector(&SimDisk::new(1)).stat(), Err(Error::NoChannel(_))));
    let message = inspector(&Fixture::load("encrypted").disk()).verify().unwrap_err().to_string();
    assert!(message.contains("encrypted Flume log"), "{message}");
}
