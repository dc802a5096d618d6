//! How long a test goes on, and what it found.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;

/// How long a test goes on. It ends at the first limit that it reaches, or the first violation.
pub struct Plan {
    /// Decides the workload and the moments of the crashes.
    pub seed: u64,
    /// How many crashes to judge.
    pub crashes: Option<u64>,
    /// How many distinct states of a simulated disk to judge.
    pub states: Option<u64>,
    /// How many threads run simulations at once.
    pub jobs: usize,
    /// How long to go on.
    pub time: Option<Duration>,
    /// Set this to end the test in good order.
    pub stop: Arc<AtomicBool>,
    /// Called as the test goes, with the number of crashes so far, or of distinct states if `states` is set.
    pub progress: Box<dyn Fn(u64)>,
}

impl Plan {
    /// A plan for this many crashes, on one thread.
    pub fn new(seed: u64, crashes: u64) -> Self {
        let (stop, progress) = (Arc::default(), Box::new(|_| {}));
        Self { seed, crashes: Some(crashes), states: None, jobs: 1, time: None, stop, progress }
    }

    pub(super) fn goes_on(&self, report: &Report, started: Instant) -> bool {
        (self.progress)(if self.states.is_some() { report.distinct_states } else { report.crashes });
        report.violation.is_none()
            && !self.stop.load(Ordering::Relaxed)
            && self.crashes.is_none_or(|crashes| report.crashes < crashes)
            && self.states.is_none_or(|states| report.distinct_states < states)
            && self.time.is_none_or(|time| started.elapsed() < time)
    }
}

/// What a test did and found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Crashes whose outcome was judged.
    pub crashes: u64,
    /// Those of them that struck while the channel was recovering from another.
    pub crashes_in_recovery: u64,
    /// Commits that the workload started.
    pub commits: u64,
    /// Simulated runs, each with a seed of its own.
    pub runs: u64,
    /// How many different simulated disks were judged. Above 28 million it is an estimate.
    pub distinct_states: u64,
    /// How often a simulation's recoveries reached each row of the recovery table.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub decisions: BTreeMap<String, u64>,
    /// How often a simulation met each kind of harm, act of the operator and outcome.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub situations: BTreeMap<String, u64>,
    /// The violation that ended the test.
    pub violation: Option<Finding>,
}

/// A violation, and the way back to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Which promise was broken, and when.
    pub message: String,
    /// The seed that repeats a simulated run. With real crashes it repeats only the workload.
    pub seed: u64,
    /// The fewest steps found that still fail, for a simulated run.
    pub steps: Vec<String>,
}
