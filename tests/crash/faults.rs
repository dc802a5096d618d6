//! Failing operations and full disks, at every point of the fixed workloads.

use logchute::fs::sim::Crash::{Kill, PowerCut, PowerCutLosingAll};
use logchute::fs::sim::Op;
use logchute::internals::Layout;
use logchute::internals::Step::{self, *};
use logchute::internals::{Script, Scrutiny, Space, Trouble};

use crate::share;
use crate::workloads::{self, DRAIN, PUT, pass};

/// Each workload with `inserted` before each of its steps in turn, and `ending` after it.
fn at_every_step(inserted: &[Step], ending: &[Step]) -> Vec<Script> {
    let variants = |script: Script| {
        (0..=script.steps.len()).map(move |at| {
            let steps = [&script.steps[..at], inserted, &script.steps[at..], ending].concat();
            Script::new(at as u64, script.layout, steps)
        })
    };
    workloads::all().into_iter().flat_map(variants).collect()
}

fn each_fails_in_turn(ops: &[Op], stride: usize) {
    let troubles = ops.iter().flat_map(|op| (0..4).map(|spared| Trouble::IoError(*op, spared)));
    for script in share(troubles.flat_map(|trouble| at_every_step(&[Expect(trouble)], &[PUT, Wait])), stride)
    {
        pass(&script);
    }
}

#[test]
fn a_failed_sync_loses_nothing_that_is_acknowledged_then_or_later() {
    each_fails_in_turn(&[Op::Sync], 13);
}

#[test]
fn nor_does_any_other_failed_change() {
    each_fails_in_turn(&[Op::Write, Op::SyncDir, Op::Create, Op::Rename, Op::Remove, Op::SetLen], 61);
}

#[test]
fn one_failed_read_is_no_damage() {
    each_fails_in_turn(&[Op::Read, Op::Open, Op::Stat], 53);
}

#[test]
fn a_recovery_that_fails_can_be_tried_again() {
    use Op::*;
    let troubles = [Sync, Write, SyncDir, Rename, Read, Open, Stat]
        .into_iter()
        .flat_map(|op| (0..16).map(move |spared| Trouble::IoError(op, spared)));
    for (seed, trouble) in share((0..).zip(troubles), 5) {
        // Killed between a write and its sync, so that recovery finds bytes that are only in the cache.
        let killed = [Expect(Trouble::Crash(Kill, 1)), PUT, Expect(Trouble::IoError(Sync, 0)), Wait];
        let steps =
            [&[PUT, PUT, Wait][..], &killed, &[PUT, Wait, Crash(Kill, Some(trouble)), DropCaches, PUT, Wait]];
        pass(&Script::new(seed, Default::default(), steps.concat()));
    }
}

#[test]
fn short_reads_and_writes_change_nothing() {
    for mut script in workloads::all() {
        script.steps =
            script.steps.iter().flat_map(|step| [Expect(Trouble::ShortTransfers), *step]).collect();
        pass(&script);
    }
}

#[test]
fn with_zero_bytes_free_it_opens_drains_and_later_takes_puts_again() {
    let ending =
        [&[Crash(PowerCut, None), Reopen][..], &DRAIN, &[Maintain, Step::Space(Space::Plenty), PUT, Wait]];
    for script in share(at_every_step(&[Step::Space(Space::None)], &ending.concat()), 5) {
        pass(&script);
    }
}

#[test]
fn a_full_disk_outlasts_many_segments_of_takes_and_many_crashes() {
    let backlog = [Put { events: 700, bytes: 12 }, Wait, Step::Space(Space::None)];
    let one = [Take { taker: 0, events: 1 }, Commit(0), Wait];
    let crashes = [Crash(PowerCut, None), Crash(Kill, None)].repeat(4);
    pass(&Script::new(1, Default::default(), [&backlog[..], &one.repeat(500), &crashes, &DRAIN].concat()));
}

#[test]
fn the_reserve_outlives_a_crash_at_any_moment_of_its_making() {
    for spared in share(0..40, 3) {
        let steps = [
            &[
                PUT,
                Wait,
                Expect(Trouble::Crash(Kill, spared)),
                Put { events: 2, bytes: 30_000 },
                Wait,
                Maintain,
            ][..],
            &[Reopen, Step::Space(Space::None), Crash(PowerCutLosingAll, None), Crash(Kill, None)],
            &DRAIN,
        ];
        pass(&Script::new(spared, Default::default(), steps.concat()));
    }
    let steps = vec![PUT, Wait, Step::Space(Space::None), Crash(PowerCutLosingAll, None)];
    let layout = Layout { data_dirs: 2, ..Layout::default() };
    pass(&Script { scrutiny: Scrutiny::EVERY_OPERATION, ..Script::new(1, layout, steps) });
}

#[test]
fn a_disk_that_fills_refuses_puts_and_keeps_the_rest() {
    for kib in share((0..120).step_by(4), 7) {
        let filling = [PUT, Wait].repeat(30);
        let steps = [&[Step::Space(Space::Little(kib))][..], &filling, &[Crash(Kill, None)], &DRAIN];
        pass(&Script::new(kib, Default::default(), steps.concat()));
    }
}
