//! The whole flow on the simulated disk: programs write and rotate logs, and taildir, a channel and the file
//! writer carry their lines to output files, through crashes, faults and an operator's acts. In some runs a hop
//! to a second channel lies before the writer.
//!
//! All of it runs on one thread and a simulated clock, so a seed repeats a run exactly.

mod agent;
mod hop;
mod host;
mod lines;
mod oracle;
mod output;
mod programs;
mod run;
mod script;
#[cfg(test)]
mod tests;

use script::{Script, Step};

use super::seeds::{Tally, run_seeds, shrink, unless_panicking};
use super::{Finding, Plan, Report, Violation};

/// Runs the random scripts of `plan.seed`, `plan.seed + 1` and so on, and shrinks the first that fails.
pub fn random_runs(plan: &Plan) -> Report {
    run_seeds(
        plan,
        |seed, tally| Script::random(seed).run_into(tally),
        |seed, first| explain(&Script::random(seed), first),
    )
}

fn explain(script: &Script, first: Violation) -> Finding {
    let run = |steps: &[Step]| {
        unless_panicking(|| {
            Script { steps: steps.to_vec(), ..script.clone() }.run_into(&mut Tally::default())
        })
    };
    let steps = shrink(script.steps.clone(), |steps| run(steps).is_err());
    let Script { seed, programs, matches_rotated, reuses_inodes, idle_seconds, settings, hop, .. } = script;
    let message = format!(
        "{}, with {programs:?}, {settings:?}, matches_rotated: {matches_rotated}, reuses_inodes: {reuses_inodes}, \
         idle_seconds: {idle_seconds}, hop: {hop:?}",
        run(&steps).err().unwrap_or(first)
    );
    Finding { message, seed: *seed, steps: steps.iter().map(|step| format!("{step:?}")).collect() }
}
