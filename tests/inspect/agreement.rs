//! `verify` and the engine agree on what damage costs, and `repair` gets back what can be had.

use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Damage, Fault, Op, SimDisk};
use logchute::inspect::{Error, Filter, FindingKind, Inspector, Numbers, Origin, RecordType, Tails, Verdict};

use crate::specimen::*;

const CHECKPOINT: &str = "/q/checkpoint/queue.checkpoint";

fn lost(verdict: &Verdict) -> Numbers {
    verdict.findings.iter().flat_map(|finding| finding.events.runs()).collect()
}

fn kinds(verdict: &Verdict) -> Vec<FindingKind> {
    verdict.findings.iter().map(|finding| finding.kind).collect()
}

/// Returns the verdict from before the repair.
fn check(original: &SimDisk, case: &str, damage: impl FnOnce(&SimDisk)) -> Verdict {
    let disk = original.fork();
    damage(&disk);
    let verdict = inspector(&disk).verify().unwrap();
    let (delivered, lost_by_engine) = drain(&disk, "/q");
    assert_eq!(lost(&verdict), lost_by_engine, "{case}");
    assert_eq!(verdict.queued_events, delivered.len() as u64, "{case}");
    assert!(queued(&inspector(&disk)) == delivered, "{case}");
    assert_eq!(disk.operations(), 0, "{case}");

    let repair = inspector(&disk).repair(Tails::Leave).unwrap();
    assert_eq!(inspector(&disk).verify().unwrap().findings, [], "{case}");
    assert_eq!(repair.queued_events, verdict.queued_events, "{case}");
    assert!(queued(&inspector(&disk)) == delivered, "{case}");
    verdict
}

fn flip_records(disk: &SimDisk, every_flip_is_damage: bool) {
    for (index, (path, bytes, kind, numbers)) in records(disk).into_iter().enumerate() {
        if kind == RecordType::Put && index % 5 != 0 {
            continue;
        }
        // By turns the checksum, the guard, the stamp, the length and the payload.
        let offset =
            [bytes.start, bytes.start + 4, bytes.start + 6, bytes.start + 8, bytes.end - 1][index / 2 % 5];
        let verdict = check(disk, &format!("{offset} in {path:?}"), |disk| ruin(disk, &path, offset));
        if every_flip_is_damage {
            let is_queued = kind == RecordType::Put && numbers.overlaps(7..60);
            assert_eq!(verdict.findings.len(), 1, "{kind:?} at {offset} in {path:?}: {:?}", verdict.findings);
            assert_eq!(lost(&verdict), if is_queued { numbers } else { Numbers::default() });
        }
    }
}

#[test]
fn a_flipped_byte_in_any_kind_of_record_after_a_clean_stop() {
    flip_records(&backlog(None), true);
}

#[test]
fn a_flipped_byte_in_any_kind_of_record_after_a_crash() {
    flip_records(&backlog(Some(Crash::PowerCut)), false);
}

#[test]
fn zeroed_blocks_and_cut_or_deleted_files() {
    for disk in [backlog(None), backlog(Some(Crash::PowerCut))] {
        for path in disk.files().iter().filter(|path| !path.to_str().unwrap().contains("spare")) {
            let blocks = (0..(disk.read(path).unwrap().len() as u64).div_ceil(4096)).map(Damage::ZeroBlock);
            for damage in blocks.chain([Damage::Delete, Damage::Cut(0), Damage::Cut(6000)]) {
                check(&disk, &format!("{damage:?} in {path:?}"), |disk| disk.damage(path, damage).unwrap());
            }
        }
    }
}

#[test]
fn no_crash_looks_like_damage() {
    let work = |disk: &SimDisk| {
        let channel = open(disk);
        put(&channel, 60..75);
        (0..5).for_each(|_| take(&channel, 10));
        channel.maintain().unwrap();
        put(&channel, 75..100);
        (0..4).for_each(|_| take(&channel, 10));
        drop(channel);
        put(&open(disk), 100..105);
    };
    for disk in crash_states(&backlog(Some(Crash::Kill)), work) {
        assert_clean(&disk);
    }
}

#[test]
fn damage_is_a_finding_until_it_is_repaired_and_new_damage_is_one_again() {
    let disk = backlog(None);
    let ((path, first), (_, second)) = (place_of(&disk, 8), place_of(&disk, 9));
    ruin(&disk, &path, first);
    let damaged = disk.read(&path).unwrap();
    take(&open(&disk), 0);
    assert_eq!(lost(&inspector(&disk).verify().unwrap()), (8..9).into());

    inspector(&disk).repair(Tails::PutBack).unwrap();
    assert_eq!(assert_clean(&disk).history.len(), 1);
    assert_eq!(disk.read(path.with_extension("damaged")).unwrap(), damaged);
    assert_eq!(inspector(&disk).plan_repair(Tails::PutBack).unwrap().steps, [""; 0]);

    ruin(&disk, &path.with_extension("damaged"), second);
    assert_eq!(lost(&inspector(&disk).verify().unwrap()), (9..10).into());
}

#[test]
fn a_bad_checkpoint_is_kept_aside_and_rebuilt() {
    let other = SimDisk::new(2);
    drop(open(&other));
    let foreign = other.read(CHECKPOINT).unwrap();
    for bytes in [&b"rubbish"[..], &foreign] {
        let disk = backlog(None);
        disk.write(CHECKPOINT, bytes).unwrap();
        assert_eq!(kinds(&inspector(&disk).verify().unwrap()), [FindingKind::Checkpoint]);
        inspector(&disk).repair(Tails::PutBack).unwrap();
        assert_eq!(assert_clean(&disk).queued_events, 53);
        assert_eq!(disk.read(format!("{CHECKPOINT}.damaged")).unwrap(), bytes);
    }
}

#[test]
fn a_checkpoint_from_a_copy_that_went_another_way_disagrees_with_the_log() {
    let [disk, copy] = [3, 4].map(|taken| {
        let disk = SimDisk::new(1);
        let channel = open(&disk);
        put(&channel, 0..5);
        take(&channel, taken);
        disk
    });
    disk.write(CHECKPOINT, copy.read(CHECKPOINT).unwrap()).unwrap();
    assert_eq!(kinds(&inspector(&disk).verify().unwrap()), [FindingKind::Checkpoint]);
    inspector(&disk).repair(Tails::PutBack).unwrap();
    assert_clean(&disk);
    assert_eq!(drain(&disk, "/q").0, events(3..5));
}

/// Event 57, in the last transaction before a crash, is damaged.
fn torn() -> SimDisk {
    let disk = backlog(Some(Crash::PowerCut));
    let (path, offset) = place_of(&disk, 57);
    flip(&disk, &path, offset);
    disk
}

#[test]
fn a_torn_tail_is_no_damage_and_its_events_can_be_had() {
    for has_run_since in [false, true] {
        let disk = torn();
        if has_run_since {
            drop(open(&disk));
        }
        let verdict = assert_clean(&disk);
        assert_eq!((verdict.queued_events, &verdict.torn_tails[0].events), (48, &(55..60).into()));
        let intact = [55, 56, 58, 59];
        assert_eq!(
            export(&inspector(&disk), Origin::Tails, &Filter::default()),
            intact.map(|it| (it, event(it)))
        );
        for _ in 0..2 {
            inspector(&disk).repair(Tails::PutBack).unwrap();
            assert_eq!(drain(&disk, "/q").0, events((7..55).chain(intact)));
        }
    }
}

#[test]
fn events_in_a_segment_that_comes_back_are_salvaged() {
    for (crash, seq) in [(None, 30), (None, 59), (Some(Crash::PowerCut), 59)] {
        let disk = backlog(crash);
        let (path, _) = place_of(&disk, seq);
        let copy = disk.read(&path).unwrap();
        disk.damage(&path, Damage::Delete).unwrap();
        assert!(kinds(&inspector(&disk).verify().unwrap()).contains(&FindingKind::Missing));
        inspector(&disk).repair(Tails::PutBack).unwrap();
        let (mut delivered, _) = drain_channel(&open(&disk));
        assert!(!delivered.contains(&event(seq)));

        disk.write(&path, copy).unwrap();
        // One large transaction, so that the log rolls under the repair.
        let options = Options { transaction_capacity: 1000, ..options(&disk, "/q") };
        Inspector::new(options).unwrap().repair(Tails::PutBack).unwrap();
        assert_clean(&disk);
        let (salvaged, _) = drain(&disk, "/q");
        assert!(salvaged.is_sorted_by_key(|event| &event.body));
        // Takes in the missing segment were lost with it.
        delivered.retain(|delivered| !events(0..7).contains(delivered));
        delivered.extend(salvaged);
        delivered.sort_by(|one, other| one.body.cmp(&other.body));
        assert!(delivered == events(7..60), "{crash:?} {seq}: {} events", delivered.len());
    }
}

#[test]
fn events_in_a_block_that_reads_again_are_salvaged() {
    let disk = backlog(None);
    let (path, offset) = place_of(&disk, 20);
    copies_of(&disk.read(&path).unwrap(), offset)
        .into_iter()
        .for_each(|copy| disk.damage(&path, Damage::ZeroBlock(copy / BLOCK)).unwrap());
    let stem = path.file_stem().unwrap().to_str().unwrap();
    disk.inject(Fault::io_error(Op::Read).on(stem).within(offset..offset + 1));
    let verdict = inspector(&disk).verify().unwrap();
    assert_eq!(kinds(&verdict), [FindingKind::Unreadable]);
    assert_eq!(drain_channel(&open(&disk)).1, lost(&verdict));

    disk.clear_faults();
    let set_aside = export(&inspector(&disk), Origin::SetAside, &Filter::default());
    assert!(set_aside.contains(&(20, event(20))));
    let repair = inspector(&disk).repair(Tails::PutBack).unwrap();
    assert_eq!((&repair.salvaged, repair.lost_events), (&lost(&verdict), 0));
    assert_eq!(drain(&disk, "/q").0, events(lost(&verdict).runs().flatten()));
    let is_spent = || assert_clean(&disk).advice.iter().any(|advice| advice.contains("can be deleted"));
    assert!(!is_spent(), "it has the originals of queued events");
    drain_channel(&open(&disk));
    assert!(is_spent());
}

#[test]
fn repair_goes_on_without_a_directory_that_is_gone() {
    let disk = backlog(None);
    for path in disk.files().iter().filter(|path| path.starts_with("/q/data")) {
        disk.damage(path, Damage::Delete).unwrap();
    }
    let verdict = inspector(&disk).verify().unwrap();
    assert_eq!((kinds(&verdict)[0], lost(&verdict)), (FindingKind::MissingDirectory, (7..60).into()));
    inspector(&disk).repair(Tails::PutBack).unwrap();
    assert_clean(&disk);
    assert_eq!(drain(&disk, "/q"), (Vec::new(), (7..60).into()));
}

#[test]
fn repair_is_refused_beside_a_running_channel() {
    let disk = backlog(None);
    let _channel = open(&disk);
    assert!(matches!(inspector(&disk).repair(Tails::PutBack), Err(Error::Open(_))));
}

#[test]
fn repair_survives_a_crash_at_any_step() {
    let (disk, whole) = (torn(), backlog(Some(Crash::PowerCut)));
    for (path, offset) in [5, 20].map(|seq| place_of(&whole, seq)) {
        ruin(&disk, &path, offset);
    }
    disk.write(CHECKPOINT, "rubbish").unwrap();
    let expected = events((7..60).filter(|seq| ![20, 57].contains(seq)));
    for (index, disk) in
        crash_states(&disk, |disk| drop(inspector(disk).repair(Tails::PutBack).unwrap())).iter().enumerate()
    {
        let repair = inspector(disk).repair(Tails::PutBack).unwrap();
        assert_clean(disk);
        let queued = queued(&inspector(disk));
        assert!(queued == expected, "after step {index}: {} events; {:?}", queued.len(), repair.steps);
    }
}
