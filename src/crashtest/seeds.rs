//! Runs one seed after another on several threads, and adds up what they found.

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::{Finding, Plan, Report, Violation};
use crate::api::panic_message;

/// How many finished runs a thread may be ahead of the slowest.
const RUNS_AHEAD: usize = 32;
/// A run takes a few seconds at most, so one that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(600);
/// A failure that hangs on one sampled moment hardly shrinks, so the search ends after about half a minute.
const MOST_SHRINKING_STEPS: usize = 15_000;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Up to this many states are counted exactly, in about 300 MiB.
const MOST_FINGERPRINTS: usize = 28_000_000;

/// What one run did.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// Its count of distinct states is left at zero.
    pub report: Report,
    /// The fingerprint of each disk that was judged.
    pub states: Vec<u64>,
}

impl Tally {
    /// Counts one more of a kind of situation.
    pub fn note(&mut self, situation: &str) {
        add(&mut self.report.situations, situation, 1);
    }
}

/// Calls `run`, and makes a violation of a panic.
pub(super) fn unless_panicking(run: impl FnOnce() -> Result<(), Violation>) -> Result<(), Violation> {
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|payload| Err(Violation::new(format!("a panic: {}", panic_message(payload)))))
}

/// Runs `plan.seed`, `plan.seed + 1` and so on, and has the first that fails explained.
///
/// Runs are added up in the order of their seeds, so the report does not depend on the number of threads.
pub(super) fn run_seeds(
    plan: &Plan,
    run: impl Fn(u64, &mut Tally) -> Result<(), Violation> + Send + Sync + 'static,
    explain: impl Fn(u64, Violation) -> Finding,
) -> Report {
    let (run, jobs, first_seed) = (Arc::new(run), plan.jobs.max(1), plan.seed);
    let outcomes = Vec::from_iter((0..jobs as u64).map(|job| {
        let ((sender, outcomes), run) = (mpsc::sync_channel(RUNS_AHEAD), Arc::clone(&run));
        // It is not joined, since it may hang. It ends with its next run once nobody listens.
        std::thread::spawn(move || {
            (job..).step_by(jobs).try_for_each(|index| {
                let mut tally = Tally::default();
                let outcome = unless_panicking(|| run(first_seed.wrapping_add(index), &mut tally));
                sender.send((tally, outcome)).ok()
            })
        });
        outcomes
    }));
    let (mut report, mut states, started) =
        (Report::default(), Distinct::new(MOST_FINGERPRINTS), Instant::now());
    let (mut index, mut waited) = (0, Duration::ZERO);
    while plan.goes_on(&report, started) {
        let seed = first_seed.wrapping_add(index as u64);
        match outcomes[index % jobs].recv_timeout(STOP_CHECK_INTERVAL) {
            Ok((tally, outcome)) => {
                tally.states.into_iter().for_each(|state| states.insert(state));
                report.add(tally.report);
                report.distinct_states = states.count();
                report.violation = outcome.err().map(|violation| explain(seed, violation));
                (index, waited) = (index + 1, Duration::ZERO);
            }
            Err(RecvTimeoutError::Timeout) if waited < PATIENCE => waited += STOP_CHECK_INTERVAL,
            Err(_) => {
                report.violation = Some(Finding { message: "the run hung".into(), seed, steps: Vec::new() })
            }
        }
    }
    report
}

/// Leaves out ever smaller runs of steps, as long as they still fail.
pub(super) fn shrink<S: Clone>(mut steps: Vec<S>, fails: impl Fn(&[S]) -> bool) -> Vec<S> {
    let (mut length, mut played) = (steps.len(), 0);
    while length > 0 {
        let before = steps.len();
        for start in (0..before).step_by(length).rev() {
            let shorter = [&steps[..start], &steps[steps.len().min(start + length)..]].concat();
            played += shorter.len();
            if played > MOST_SHRINKING_STEPS {
                return steps;
            }
            if fails(&shorter) {
                steps = shorter;
            }
        }
        if length > 1 || steps.len() == before {
            length /= 2;
        }
    }
    steps
}

impl Report {
    fn add(&mut self, run: Self) {
        self.runs += 1;
        self.crashes += run.crashes;
        self.crashes_in_recovery += run.crashes_in_recovery;
        self.commits += run.commits;
        run.decisions.iter().for_each(|(row, count)| add(&mut self.decisions, row, *count));
        run.situations.iter().for_each(|(name, count)| add(&mut self.situations, name, *count));
    }
}

fn add(counts: &mut BTreeMap<String, u64>, name: &str, count: u64) {
    match counts.get_mut(name) {
        Some(sum) => *sum += count,
        None => _ = counts.insert(name.to_owned(), count),
    }
}

/// Counts distinct fingerprints. Past its limit it keeps an even sample of them, and estimates.
struct Distinct {
    kept: HashSet<u64>,
    limit: usize,
    /// Only fingerprints that start with this many zero bits are kept.
    zeros: u32,
}

impl Distinct {
    fn new(limit: usize) -> Self {
        Self { kept: HashSet::new(), limit, zeros: 0 }
    }

    fn insert(&mut self, fingerprint: u64) {
        if fingerprint.leading_zeros() >= self.zeros
            && self.kept.insert(fingerprint)
            && self.kept.len() > self.limit
        {
            self.zeros += 1;
            self.kept.retain(|kept| kept.leading_zeros() >= self.zeros);
        }
    }

    fn count(&self) -> u64 {
        (self.kept.len() as u64) << self.zeros
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_names_the_first_seed_that_fails_however_many_threads_run() {
        for jobs in [1, 3] {
            let run = |seed: u64, tally: &mut Tally| {
                tally.report.crashes += 1;
                tally.states.push(seed % 4);
                if seed >= 17 { Err(Violation::new("broken")) } else { Ok(()) }
            };
            let explain = |seed, cause: Violation| Finding { message: cause.0, seed, steps: Vec::new() };
            let report = run_seeds(&Plan { jobs, ..Plan::new(10, 100) }, run, explain);
            assert_eq!((report.runs, report.crashes, report.distinct_states), (8, 8, 4));
            assert_eq!(report.violation.map(|finding| finding.seed), Some(17));
        }
    }

    #[test]
    fn past_the_limit_the_count_is_a_close_estimate() {
        let (mut rng, mut states) = (fastrand::Rng::with_seed(1), Distinct::new(5_000));
        std::iter::repeat_with(|| rng.u64(..))
            .take(40_000)
            .flat_map(|it| [it, it])
            .for_each(|it| states.insert(it));
        assert!(
            states.kept.len() <= 5_000 && (38_000..42_000).contains(&states.count()),
            "{}",
            states.count()
        );
    }
}
