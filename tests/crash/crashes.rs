//! A crash at every file operation, and a second one at every operation of the recovery.

use logchute::crashtest::Plan;
use logchute::crashtest::simulated::random_runs;
use logchute::internals::{Layout, Script, Scrutiny, Step};

use crate::is_thorough;
use crate::workloads::{self, pass};

fn crash_everywhere(script: Script) {
    let quick = Scrutiny { recovery_operations: 0.02, ..Scrutiny::EVERY_OPERATION };
    let (scrutiny, seeds) = if is_thorough() { (Scrutiny::EVERY_PAIR, 0..5) } else { (quick, 0..1) };
    for seed in seeds {
        let report = pass(&Script { seed, scrutiny, ..script.clone() });
        assert!(report.crashes > 100 && report.crashes_in_recovery > 10, "{report:?}");
    }
}

#[test]
fn while_rolling() {
    crash_everywhere(workloads::rolling());
}

#[test]
fn while_recycling() {
    crash_everywhere(workloads::recycling());
}

#[test]
fn while_checkpointing() {
    crash_everywhere(workloads::checkpointing());
}

#[test]
fn across_several_directories() {
    crash_everywhere(workloads::several_directories());
}

#[test]
fn with_commits_in_flight() {
    crash_everywhere(workloads::groups());
}

#[test]
fn while_small_commits_share_a_block() {
    crash_everywhere(workloads::trickling(true));
}

#[test]
fn without_a_sync_for_each_commit() {
    crash_everywhere(workloads::trickling(false));
}

#[test]
fn while_the_flusher_and_the_housekeeper_work() {
    crash_everywhere(workloads::idling(true));
    crash_everywhere(workloads::idling(false));
}

#[test]
fn while_encrypting() {
    let layout = Layout { has_keys: true, active_key: Some(0), ..Layout::default() };
    crash_everywhere(Script { layout, ..workloads::recycling() });
}

#[test]
fn between_restarts() {
    crash_everywhere(workloads::restarts());
}

#[test]
fn in_random_runs() {
    let report = random_runs(&Plan::new(1, if is_thorough() { 100_000 } else { 1 }));
    assert_eq!(report.violation, None);
}

#[test]
fn amid_harm_and_an_operator() {
    let is_eventful = |script: &Script| {
        let has = |is_kind: fn(&Step) -> bool| script.steps.iter().any(is_kind);
        has(|it| matches!(it, Step::Harm(..))) && has(|it| matches!(it, Step::Restore(..) | Step::Tool(_)))
    };
    let scripts =
        (0..).map(Script::random).filter(is_eventful).filter(|it| it.layout.segment_bytes <= 1 << 20);
    for script in scripts.take(if is_thorough() { 500 } else { 4 }) {
        pass(&Script { scrutiny: Scrutiny::NONE, ..script });
    }
}

#[test]
fn a_seed_repeats_its_run() {
    let script = Script { scrutiny: Scrutiny::SAMPLED, ..workloads::restarts() };
    assert_eq!(pass(&script), pass(&script));
}
