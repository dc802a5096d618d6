//! The simulation repeats, and its oracle can fail.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use super::host::Volume;
use super::lines::Piece;
use super::oracle::Oracle;
use super::output::OutputFile;
use super::script::{Act, ChannelKind, Habits, Naming, Script, Settings, SinkKind, Step, Writing};
use super::{Tally, explain};
use crate::fs::sim::{Crash, Op};

#[test]
fn a_seed_leads_to_the_same_disks_each_time() {
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| {
            let mut tally = Tally::default();
            Script::random(seed).run_into(&mut tally).unwrap();
            (tally.states, tally.report)
        });
        assert!(!first.0.is_empty() && first == second, "seed {seed}");
    }
}

fn plain_habits() -> Habits {
    let habits = Script::random(0).programs[0];
    Habits { writing: Writing::Appends, copies: false, packing: None, ..habits }
}

#[test]
fn a_disk_that_drops_syncs_is_caught_and_the_steps_are_shrunk() {
    let write = Step::Program(0, Act::Write { lines: 5, ends: true, syncs: true });
    let steps =
        vec![Step::Wait(100), write, Step::Read, Step::Deliver(3), Step::Crash(Crash::PowerCutLosingAll)];
    let random = Script::random(0);
    let settings = Settings { channel: ChannelKind::File, sink: SinkKind::FileRoll, ..random.settings };
    let honest = Script { programs: vec![plain_habits()], settings, steps, hop: None, ..random };
    honest.run_into(&mut Tally::default()).unwrap();
    let script = Script { lying: Some(Volume::Output), ..honest };
    let finding = explain(&script, script.run_into(&mut Tally::default()).unwrap_err());
    assert!(
        finding.message.contains("line 0 is still in the logs") && finding.steps.len() == 1,
        "{finding:?}"
    );
}

#[test]
fn a_linked_log_that_fails_to_open_is_not_taken_for_a_rotated_one() {
    let (write, random) =
        (Step::Program(0, Act::Write { lines: 25, ends: true, syncs: true }), Script::random(0));
    let habits = Habits { is_linked: true, copies: true, keeps: 100, longest_line: 120, ..plain_habits() };
    let settings = Settings { channel: ChannelKind::File, ..random.settings };
    for (seed, times) in (0..8).flat_map(|seed| (1..5).map(move |times| (seed, times))) {
        let fail = Step::Fail { volume: Volume::Logs, op: Op::Open, after: 0, times };
        let rotate = Step::Meanwhile(0, Act::Rotate { between: 0, syncs: true }, 60);
        let steps = vec![write, Step::Settle, Step::Stop, fail, rotate, Step::Poll(3)];
        let script = Script { seed, programs: vec![habits], settings, steps, hop: None, ..random.clone() };
        script.run_into(&mut Tally::default()).unwrap();
    }
}

#[test]
fn a_linked_log_that_fails_to_read_is_not_taken_for_a_rotated_one() {
    let random = Script { matches_rotated: false, idle_seconds: 20, ..Script::random(0) };
    let (naming, folder) = (Naming::Numbered, "old/");
    let habits = Habits {
        is_linked: true,
        copies: true,
        keeps: 0,
        longest_line: 20,
        naming,
        folder,
        ..plain_habits()
    };
    let settings = Settings { channel: ChannelKind::File, ..random.settings };
    let write = |lines| Step::Program(0, Act::Write { lines, ends: true, syncs: true });
    let rotation = Act::Rotate { between: 0, syncs: true };
    for seed in 530..560 {
        let mut steps = vec![write(30), Step::Settle, Step::Stop, Step::Program(0, rotation), Step::Read];
        steps.extend([Step::Wait(6000), Step::Read, Step::Read, Step::Read, Step::Stop]);
        let fail = Step::Fail { volume: Volume::Logs, op: Op::Read, after: 0, times: 1 };
        steps.extend([fail, write(10), Step::Meanwhile(0, rotation, 10 + seed % 60), Step::Poll(3)]);
        let script = Script { seed, programs: vec![habits], settings, steps, hop: None, ..random.clone() };
        script.run_into(&mut Tally::default()).unwrap();
    }
}

/// Three lines, of which the last was written in two parts.
fn pieces() -> Vec<Piece> {
    let piece = |number: usize| Piece {
        text: format!("<{number} x>").into(),
        program: 0,
        generation: 0,
        offset: 0,
        written: SystemTime::UNIX_EPOCH + Duration::from_secs(1),
        ends_line: number != 2,
        follows: (number == 3).then_some(2),
        is_prompt: number == 3,
        doubts: 0,
    };
    (0..4).map(piece).collect()
}

fn oracle() -> Oracle {
    let mut oracle = Oracle::new(&[plain_habits()]);
    oracle.written(4);
    oracle
}

/// The violation's message, or nothing. The pieces from `on_disk` on are still in the logs.
fn judge(oracle: &mut Oracle, on_disk: usize, output: &str, counted_bytes: u64) -> String {
    let output = vec![OutputFile { created: None, path: "/out/1".into(), bytes: output.into() }];
    let verdict = oracle.judge(&pieces(), &BTreeSet::from_iter(on_disk..4), output, counted_bytes);
    verdict.err().map(|violation| violation.to_string()).unwrap_or_default()
}

const ALL: &str = "<0 x>\n<1 x>\n<2 x><3 x>\n";

#[test]
fn with_no_harm_only_the_exact_output_passes() {
    assert_eq!(judge(&mut oracle(), 0, ALL, 0), "");
    let cases = [
        ("<1 x>\n<2 x><3 x>\n", 0, "line 0 is still in the logs"),
        ("<0 x>\n<1 x>\n<1 x>\n<2 x><3 x>\n", 0, "line 1 is repeated"),
        ("<1 x>\n<0 x>\n<2 x><3 x>\n", 0, "line 0 is reordered"),
        ("<0 x>\n<1 <1 x>\n<2 x><3 x>\n", 0, "torn line"),
        ("<0 x><1 x>\n<2 x><3 x>\n", 0, "torn line"),
        ("<0 x>\n<1 x>\n<2 x>\n<3 x>\n", 0, "without its beginning"),
        (ALL, 1, "1 bytes are counted as lost, of at most 0"),
    ];
    for (output, counted_bytes, expected) in cases {
        let message = judge(&mut oracle(), 0, output, counted_bytes);
        assert!(message.contains(expected), "{output:?}: {message}");
    }
}

#[test]
fn a_deleted_line_is_owed_as_far_as_the_source_had_come() {
    let judge_after = |counted_bytes, events: &dyn Fn(&mut Oracle)| {
        let mut oracle = oracle();
        events(&mut oracle);
        judge(&mut oracle, 1, &ALL[6..], counted_bytes)
    };
    let look = |oracle: &mut Oracle, has_read| oracle.looked(&pieces(), &BTreeSet::from([0]), has_read);
    assert_eq!(judge_after(0, &|_| ()), "");
    assert!(judge_after(6, &|oracle| look(oracle, true)).contains("had time to read it"));
    assert!(judge_after(6, &|oracle| look(oracle, false)).contains("had met its file"));
    let stop = |oracle: &mut Oracle| (look(oracle, false), oracle.stopped()).1;
    assert!(judge_after(5, &stop).contains("of at least 6"));
    assert_eq!(judge_after(6, &stop), "");
}

#[test]
fn a_restore_excuses_repeats_and_never_a_cut() {
    let restored = || {
        let mut oracle = oracle();
        assert_eq!(judge(&mut oracle, 0, ALL, 0), "");
        oracle.unqueued();
        oracle.may_repeat_from(1);
        oracle
    };
    assert_eq!(judge(&mut restored(), 0, &format!("{ALL}{}", &ALL[6..]), 0), "");
    assert!(judge(&mut restored(), 0, &ALL.repeat(2), 0).contains("line 0 is repeated"));
    assert!(judge(&mut restored(), 0, &ALL[..6], 0).contains("17 bytes of delivered output have been cut"));
}

/// Runs the steps with several seeds, for a program whose log is copied and cut.
fn run_with_copies(habits: Habits, steps: &[Step]) {
    let (random, programs) = (Script::random(0), vec![Habits { copies: true, ..habits }]);
    let settings = Settings { channel: ChannelKind::File, source_batch: 1000, ..random.settings };
    for seed in 0..8 {
        let (programs, steps) = (programs.clone(), steps.to_vec());
        let script =
            Script { seed, programs, settings, steps, hop: None, matches_rotated: false, ..random.clone() };
        script.run_into(&mut Tally::default()).unwrap();
    }
}

fn write(lines: usize) -> Step {
    Step::Program(0, Act::Write { lines, ends: true, syncs: true })
}

const ROTATE: Act = Act::Rotate { between: 0, syncs: true };

#[test]
fn a_log_that_fails_to_read_is_not_taken_for_cut_by_any_of_its_generations() {
    let habits = Habits {
        naming: Naming::Numbered,
        folder: "old/",
        is_linked: true,
        longest_line: 20,
        keeps: 0,
        ..plain_habits()
    };
    let begin = [
        write(8),
        Step::Poll(3),
        Step::Program(0, ROTATE),
        Step::Poll(3),
        write(1),
        Step::Poll(3),
        Step::Stop,
    ];
    for after in 0..3 {
        let fail = Step::Fail { volume: Volume::Logs, op: Op::Read, after, times: 1 };
        run_with_copies(
            habits,
            &[&begin[..], &[fail, write(10), Step::Meanwhile(0, ROTATE, 60), Step::Poll(3)]].concat(),
        );
    }
}

#[test]
fn a_copy_that_was_found_late_is_found_again_after_a_crash() {
    let habits = Habits {
        naming: Naming::DatedInfix,
        folder: "",
        is_linked: false,
        longest_line: 40,
        keeps: 2,
        keeps_times: false,
        ..plain_habits()
    };
    for after in 0..10 {
        let (fail, rotate) =
            (Step::Fail { volume: Volume::Logs, op: Op::Stat, after, times: 1 }, Step::Program(0, ROTATE));
        let crash = Step::Crash(Crash::PowerCutLosingAll);
        run_with_copies(
            habits,
            &[write(6), Step::Read, Step::Deliver(3), rotate, write(35), fail, Step::Poll(1), crash],
        );
    }
}

#[test]
fn tiny_archives_of_one_length_are_told_apart() {
    let packing = Some("gz");
    let habits = Habits {
        naming: Naming::DatedSuffix,
        packing,
        delays_packing: false,
        keeps_times: false,
        keeps: 1,
        longest_line: 60,
        ..plain_habits()
    };
    let round = [write(1), Step::Program(0, ROTATE), Step::Poll(3)];
    run_with_copies(habits, &round.repeat(40));
}
