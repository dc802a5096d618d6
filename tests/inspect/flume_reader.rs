//! Reading Flume's files, whole and damaged.

use logchute::Event;
use logchute::flume::{
    Backlog, CheckpointState, Entry, EntryKind, Error, Fetched, Operation, Problem, ReadErrors, Store,
};
use logchute::fs::sim::{Damage, Fault, Op, SimDisk};

use crate::fixture::{Fixture, READABLE};

const LOG: &str = "/q/data/log-1";

fn find(fixture: &Fixture, disk: &SimDisk) -> Result<Store, Error> {
    let store =
        Store::find(disk.fs(), "/q/checkpoint".as_ref(), &fixture.data_dirs("/q"), ReadErrors::AreDamage)?;
    Ok(store.unwrap())
}

fn read(fixture: &Fixture, disk: &SimDisk) -> (Backlog, Vec<Event>) {
    let backlog = find(fixture, disk).unwrap().replay(&mut |_| {}).unwrap();
    let (mut queue, mut events) = (backlog.events(), Vec::new());
    while let Some((_, fetched)) = queue.next_event().unwrap() {
        if let Fetched::Event(event) = fetched {
            events.push(event.to_event());
        }
    }
    assert_eq!(backlog.events, events.len() as u64);
    (backlog, events)
}

fn damaged(disk: &SimDisk, path: &str, damage: Damage) -> SimDisk {
    let disk = disk.fork();
    disk.damage(path, damage).unwrap();
    disk
}

fn last_entry(fixture: &Fixture, disk: &SimDisk, operation: Operation) -> Entry {
    let wanted =
        |entry: &Entry| matches!(entry.kind, EntryKind::Record(record) if record.operation == operation);
    find(fixture, disk).unwrap().entries().map(Result::unwrap).filter(wanted).last().unwrap()
}

/// How many expected bodies are absent. Flume's headers have no checksum, so they are not compared.
fn missing(fixture: &Fixture, events: &[Event]) -> usize {
    let bodies: std::collections::BTreeSet<_> = events.iter().map(|event| &event.body).collect();
    fixture.expected.iter().filter(|event| !bodies.contains(&event.body)).count()
}

#[test]
fn every_fixture_gives_what_flume_delivered() {
    for name in READABLE {
        let fixture = Fixture::load(name);
        let (backlog, events) = read(&fixture, &fixture.disk());
        fixture.assert_delivered(&events);
        assert!(!backlog.is_damaged(), "{name}: {:?}", backlog.problems);
        let state = if name == "no-checkpoint" { CheckpointState::Missing } else { CheckpointState::Used };
        assert_eq!(backlog.checkpoint, state, "{name}");
    }
}

#[test]
fn transactions_open_at_the_checkpoint_come_in_the_order_of_their_puts() {
    let fixture = Fixture::load("kill9-inflight").trimmed();
    let (backlog, events) = read(&fixture, &fixture.disk());
    let numbers: Vec<u32> =
        events.iter().map(|event| event.headers.get("seq").unwrap().parse().unwrap()).collect();
    assert!(numbers.is_sorted(), "{numbers:?}");
    assert!(backlog.unclean);
}

#[test]
fn a_damaged_checkpoint_costs_nothing() {
    let fixture = Fixture::load("kill9-uncommitted").trimmed();
    let disk = fixture.disk();
    for name in ["checkpoint", "checkpoint.meta", "inflightputs", "inflighttakes"] {
        let path = format!("/q/checkpoint/{name}");
        let bytes = disk.read(&path).unwrap();
        let used = (0..bytes.len()).filter(|offset| *offset < 40 || bytes[*offset] != 0).step_by(3).take(40);
        let flips = used.map(|offset| Damage::Flip { offset: offset as u64, mask: 1 });
        for damage in flips.chain([Damage::Delete, Damage::Cut(0), Damage::Cut(20), Damage::ZeroBlock(2)]) {
            let (_, events) = read(&fixture, &damaged(&disk, &path, damage));
            assert!(events == fixture.expected, "{name}, {damage:?}");
        }
    }
}

#[test]
fn a_flipped_byte_costs_at_most_one_event() {
    let fixture = Fixture::load("kill9-uncommitted").trimmed();
    let disk = fixture.disk();
    // The last put of a transaction that follows the checkpoint, and its commit.
    let commit = last_entry(&fixture, &disk, Operation::CommitPuts);
    for offset in u64::from(commit.at.offset - 170)..u64::from(commit.at.offset + commit.len) {
        let (_, events) = read(&fixture, &damaged(&disk, LOG, Damage::Flip { offset, mask: 0xff }));
        assert!(missing(&fixture, &events) <= 1, "offset {offset}");
    }
}

#[test]
fn a_zeroed_or_unreadable_block_is_reported_and_read_past() {
    let fixture = Fixture::load("clean-stop").trimmed();
    let unreadable = fixture.disk();
    let zeroed = damaged(&unreadable, LOG, Damage::ZeroBlock(3));
    unreadable.inject(Fault::io_error(Op::Read).on("log-1").within(3 * 4096..3 * 4096 + 1));
    for disk in [zeroed, unreadable] {
        let (backlog, events) = read(&fixture, &disk);
        assert!((1..40).contains(&backlog.lost_events), "{}", backlog.lost_events);
        assert_eq!(missing(&fixture, &events) as u64, backlog.lost_events);
        assert_eq!(events.last(), fixture.expected.last());
    }
}

#[test]
fn a_torn_last_record_is_no_damage_but_a_cut_below_the_checkpoint_is() {
    let fixture = Fixture::load("kill9-uncommitted").trimmed();
    let disk = fixture.disk();
    let last = find(&fixture, &disk).unwrap().entries().last().unwrap().unwrap();
    let whole = disk.read(LOG).unwrap();
    // It is the commit of seven puts, and its last byte says nothing.
    let earlier = &fixture.expected[..fixture.expected.len() - 7];
    for kept in 1..last.len - 1 {
        let mut bytes = whole.clone();
        bytes[(last.at.offset + kept) as usize..].fill(0x80);
        disk.write(LOG, bytes).unwrap();
        let (backlog, events) = read(&fixture, &disk);
        assert!(backlog.problems.iter().any(|problem| matches!(problem, Problem::TornTail { .. })), "{kept}");
        assert!(!backlog.is_damaged() && events == earlier, "{kept}");
    }
    assert!(read(&fixture, &damaged(&disk, LOG, Damage::Cut(3000))).0.is_damaged());
}

#[test]
fn a_missing_log_is_named_with_or_without_a_checkpoint() {
    for (name, path, number) in
        [("multi-dir", "/q/data/d1/log-10", 10), ("no-checkpoint", "/q/data/log-2", 2)]
    {
        let fixture = Fixture::load(name).trimmed();
        let (backlog, events) = read(&fixture, &damaged(&fixture.disk(), path, Damage::Delete));
        assert!(backlog.problems.contains(&Problem::MissingLogs(number..=number)), "{:?}", backlog.problems);
        assert!((1..fixture.expected.len()).contains(&missing(&fixture, &events)));
    }
}

#[test]
fn a_log_without_its_meta_file_is_read_all_the_same() {
    let fixture = Fixture::load("rollbacks").trimmed();
    let (backlog, events) = read(&fixture, &damaged(&fixture.disk(), "/q/data/log-1.meta", Damage::Delete));
    assert_eq!(backlog.problems, [Problem::NoMeta(1)]);
    fixture.assert_delivered(&events);
}

#[test]
fn an_event_that_was_struck_out_is_skipped() {
    let fixture = Fixture::load("clean-stop").trimmed();
    let disk = fixture.disk();
    let offset = last_entry(&fixture, &disk, Operation::Put).at.offset.into();
    let (backlog, events) = read(&fixture, &damaged(&disk, LOG, Damage::Flip { offset, mask: 0x7f }));
    assert!(!backlog.is_damaged());
    assert_eq!(missing(&fixture, &events), 1);
}

#[test]
fn encrypted_and_version_2_logs_are_refused() {
    let fixture = Fixture::load("encrypted");
    assert!(matches!(find(&fixture, &fixture.disk()), Err(Error::Encrypted(_))));
    let disk = SimDisk::new(1);
    disk.write(LOG, [&[0, 0, 0, 2, 0, 0, 0, 1][..], &[0; 16]].concat()).unwrap();
    assert!(matches!(find(&fixture, &disk), Err(Error::Version { version: 2, .. })));
}
