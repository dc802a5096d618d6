//! Scripted workloads on the simulated disk, crashed at any operation and judged by the oracle.
//!
//! One thread interleaves the transactions of several putters and takers, so a seed repeats a run exactly.

pub(crate) mod anatomy;
pub(crate) mod audit;
#[cfg(feature = "internals")]
pub(crate) mod damage;
#[cfg(feature = "internals")]
pub(crate) mod forgery;
pub(crate) mod harm;
mod model;
pub(crate) mod operator;
mod run;
pub(crate) mod script;
mod session;
mod stored;
pub(crate) mod tools;
mod version_1;

use script::Script;

use super::seeds::{self, run_seeds};
use super::{Finding, Plan, Report};

/// Runs the random scripts of `plan.seed`, `plan.seed + 1` and so on, and shrinks the first that fails.
pub fn random_runs(plan: &Plan) -> Report {
    run_seeds(
        plan,
        |seed, tally| Script::random(seed).run_into(tally),
        |seed, _| shrink(Script::random(seed)),
    )
}

/// Finds the fewest steps that still fail.
fn shrink(mut script: Script) -> Finding {
    let fails = |steps: &[_]| Script { steps: steps.to_vec(), ..script.clone() }.run().is_err();
    script.steps = seeds::shrink(script.steps.clone(), fails);
    let message =
        script.run().map_or_else(|violation| violation.to_string(), |_| "a run did not repeat".into());
    let origin = if script.begins_in_version_1 { ", from version 1" } else { "" };
    let steps = script.steps.iter().map(|step| format!("{step:?}")).collect();
    Finding { message: format!("{message}, with {:?}{origin}", script.layout), seed: script.seed, steps }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::sim::Fault;

    #[test]
    fn a_failing_script_shrinks_to_a_few_steps() {
        let script = Script { lies: vec![Fault::dropped_syncs()], ..Script::random(1) };
        assert!(script.steps.len() > 10 && script.run().is_err());
        assert!(shrink(script).steps.len() <= 2);
    }
}
