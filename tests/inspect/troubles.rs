//! The commands on a disk that fails for a while or is full, and with copies that were put back.

use std::time::Duration;

use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::inspect::{Filter, Input, Inspector, Tails};

use crate::specimen::{
    backlog, drain, drain_channel, events, inspector, open, options, place_of, ruin, take,
};

fn flip(disk: &SimDisk, seq: u64) {
    let (path, offset) = place_of(&backlog(None), seq);
    ruin(disk, &path, offset);
}

#[test]
fn repair_writes_nothing_off_for_reads_that_fail_or_lie_for_a_while() {
    let (path, offset) = place_of(&backlog(None), 20);
    let faults = [
        Fault::io_error(Op::Read).lasting(Duration::from_secs(20)),
        Fault::io_error(Op::Read).within(offset..offset + 1).lasting(Duration::from_secs(3)),
        Fault::wrong_reads(offset..offset + 1).times(2),
    ];
    for (fault, spared) in faults.iter().flat_map(|fault| (0..4).map(move |spared| (fault, spared))) {
        let disk = backlog(None);
        // So that there is something to repair.
        flip(&disk, 40);
        disk.inject(fault.clone().on(path.file_stem().unwrap().to_str().unwrap()).after(spared));
        inspector(&disk).repair(Tails::PutBack).unwrap();
        assert!(
            drain(&disk, "/q") == (events((7..60).filter(|seq| *seq != 40)), (40..41).into()),
            "{fault:?}"
        );
    }
}

#[test]
fn repair_stops_while_nothing_reads() {
    let disk = backlog(None);
    disk.inject(Fault::io_error(Op::Read));
    let error = inspector(&disk).repair(Tails::PutBack).unwrap_err();
    assert!(error.to_string().contains("check that disk"), "{error}");
    assert!(drain(&disk, "/q").0 == events(7..60));
}

#[test]
fn a_good_copy_beside_a_damaged_segment_stops_nothing_and_gives_its_events_back() {
    let disk = backlog(None);
    let path = place_of(&disk, 21).0;
    assert_eq!(path, place_of(&disk, 24).0);
    let copy = disk.read(&path).unwrap();
    [21, 24].into_iter().for_each(|seq| flip(&disk, seq));
    let channel = open(&disk);
    [10, 6].into_iter().for_each(|count| take(&channel, count));
    drop(channel);
    disk.write(&path, copy).unwrap();

    assert!(drain(&disk, "/q").0 == events(25..60));
    let repair = inspector(&disk).repair(Tails::PutBack).unwrap();
    assert_eq!((repair.salvaged.to_string(), repair.lost_events), ("21,24".into(), 0));
    assert!(drain_channel(&open(&disk)).0 == events((25..60).chain([21, 24])));
    let advice = inspector(&disk).verify().unwrap().advice;
    assert_eq!(advice.iter().filter(|line| line.contains("can be deleted")).count(), 2, "{advice:?}");
}

#[test]
fn verify_calls_no_file_spent_that_repair_can_get_events_from() {
    let disk = backlog(None);
    let path = place_of(&disk, 20).0;
    let copy = disk.read(&path).unwrap();
    disk.damage(&path, Damage::Delete).unwrap();
    inspector(&disk).repair(Tails::PutBack).unwrap();
    disk.write(&path, copy).unwrap();
    drain_channel(&open(&disk));
    let advice = inspector(&disk).verify().unwrap().advice.concat();
    assert!(advice.contains("can put back") && !advice.contains("can be deleted"), "{advice}");
}

fn lines(count: usize) -> Vec<u8> {
    (0..count).flat_map(|n| format!("{{\"body\": \"{}\"}}\n", n % 2).into_bytes()).collect()
}

#[test]
fn a_scattered_drop_on_a_full_disk_is_done_or_refused_and_the_rest_drains() {
    for (max_file_size, is_done) in [(16 << 20, true), (16 << 10, false)] {
        let disk = SimDisk::new(1);
        let inspector = |disk: &SimDisk, dir| {
            Inspector::new(Options { max_file_size, transaction_capacity: 1_000, ..options(disk, dir) })
                .unwrap()
        };
        inspector(&disk, "/q").creating().import(Input::Stream(&mut &lines(5_000)[..])).unwrap();
        // The file that the events are saved in stands for one on another disk.
        disk.inject(Fault::no_space(Op::Create).on("/q/"));
        disk.set_free_space(2_500 * 40);
        let filter = Filter { body: Some("0".parse().unwrap()), ..Filter::default() };
        let outcome = inspector(&disk, "/q").drop_events(&filter, "/dropped".as_ref());
        assert_eq!(outcome.is_ok(), is_done, "{outcome:?}");
        assert_eq!(disk.read("/dropped").is_ok(), is_done);
        disk.fill();
        let options = Options { transaction_capacity: 1_000, ..options(&disk.crash(Crash::Kill), "/q") };
        let channel = logchute::FileChannel::open_with(Options { max_file_size, ..options }).unwrap();
        assert_eq!(drain_channel(&channel).0.len(), if is_done { 2_500 } else { 5_000 });
    }
}

#[test]
fn an_import_that_fills_the_disk_says_how_many_events_went_in() {
    let bytes = lines(5_000);
    for is_file in [false, true] {
        let (disk, mut stream) = (SimDisk::new(1), &bytes[..]);
        drop(open(&disk));
        disk.set_free_space(20 << 10);
        let input =
            if is_file { Input::File { bytes: &bytes, again: false } } else { Input::Stream(&mut stream) };
        let error = inspector(&disk).import(input).unwrap_err().to_string();
        let queued = inspector(&disk).stat().unwrap().queued_events;
        assert!(queued > 0 && error.contains(&format!("after the first {queued} events")), "{error}");
        assert_eq!(error.contains("goes on from there"), is_file);
    }
}
