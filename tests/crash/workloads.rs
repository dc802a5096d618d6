//! Fixed workloads, each aimed at one part of the channel.

use logchute::crashtest::Report;
use logchute::fs::sim::Crash::{Kill, PowerCut};
use logchute::internals::Layout;
use logchute::internals::Script;
use logchute::internals::Step::{self, *};

/// About a third of a segment.
pub const PUT: Step = Put { events: 6, bytes: 1_200 };
pub const TAKE: Step = Take { taker: 0, events: 6 };
pub const DRAIN: [Step; 3] = [Take { taker: 0, events: 1_000 }, Commit(0), Wait];

fn script(layout: Layout, parts: &[&[Step]]) -> Script {
    Script::new(1, layout, parts.concat())
}

#[track_caller]
pub fn pass(script: &Script) -> Report {
    script.run().unwrap_or_else(|violation| panic!("{violation}\n{script:?}"))
}

/// A backlog grows over several segments, with no housekeeping to prepare them.
pub fn rolling() -> Script {
    script(Layout::default(), &[&[PUT, Wait].repeat(7), &[TAKE, Commit(0), Wait]])
}

/// Drained segments are used again, while an open take pins an old one.
pub fn recycling() -> Script {
    let pin = [PUT, Wait, Take { taker: 1, events: 2 }];
    script(
        Layout::default(),
        &[&pin, &[PUT, PUT, Wait, DRAIN[0], Commit(0), Wait, Maintain].repeat(5), &[Commit(1), Wait]],
    )
}

/// Checkpoints with takes open and commits in flight, and a clean restart.
pub fn checkpointing() -> Script {
    let layout = Layout { dual_checkpoints: true, ..Layout::default() };
    let busy = [PUT, Wait, TAKE, PUT, Checkpoint, Rollback(0), Cursors, TAKE, Commit(0), Checkpoint];
    script(layout, &[&busy, &[PUT, Reopen, TAKE, Commit(0), Wait, Checkpoint]])
}

pub fn several_directories() -> Script {
    let layout = Layout { data_dirs: 3, ..Layout::default() };
    script(layout, &[&[PUT, PUT, Wait, Maintain].repeat(3), &DRAIN, &[Maintain, PUT, PUT, PUT, Wait]])
}

/// Several commits share a sync, takes commit out of order, and one put is larger than a segment.
pub fn groups() -> Script {
    let takes =
        [TAKE, Take { taker: 1, events: 3 }, Take { taker: 2, events: 2 }, Commit(2), Rollback(0), Commit(1)];
    script(
        Layout::default(),
        &[&[PUT, PUT, Wait], &takes, &[PUT, Put { events: 3, bytes: 30_000 }, PUT, Wait]],
    )
}

/// Recoveries follow each other, with work between them and without.
pub fn restarts() -> Script {
    let (kill, cut) = (Crash(Kill, None), Crash(PowerCut, None));
    script(
        Layout::default(),
        &[&[PUT, Wait, kill, cut, TAKE, Commit(0), PUT, Wait, cut, Reopen, LoseCheckpoint(Kill)]],
    )
}

/// Small commits share blocks, so that nearly every write touches a block with acknowledged bytes.
pub fn trickling(syncs_each_commit: bool) -> Script {
    let small = [Put { events: 2, bytes: 400 }, Wait];
    let round =
        [&small.repeat(4)[..], &[Cursors, Maintain, Take { taker: 0, events: 3 }, Commit(0)]].concat();
    let layout = Layout { syncs_each_commit, ..Layout::default() };
    script(layout, &[&round.repeat(2), &[Checkpoint], &small, &[Crash(Kill, None)], &round])
}

/// The flusher and the housekeeper do all the waiting.
pub fn idling(syncs_each_commit: bool) -> Script {
    let layout = Layout { syncs_each_commit, ..Layout::default() };
    script(layout, &[&[PUT, Idle(30), PUT, Idle(5_100), TAKE, Commit(0), PUT, Idle(9_000)]])
}

pub fn all() -> [Script; 6] {
    [rolling(), recycling(), checkpointing(), several_directories(), groups(), restarts()]
}
