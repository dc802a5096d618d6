//! The file channel under crashes and bad disks.
//!
//! By default the slower suites try an even share of their cases. `LOGCHUTE_THOROUGH=1` tries all, and
//! `LOGCHUTE_THOROUGH=N` at least every Nth.

mod crashes;
mod damage;
mod encryption;
mod faults;
mod fixture;
mod forgeries;
mod found;
mod full_disk;
mod healing;
mod history;
mod lies;
mod panics;
mod producers;
mod read_errors;
mod recovery;
mod retention;
mod running_parity;
mod scenarios;
mod space;
mod sweeps;
mod tool;
mod upgrade;
mod workloads;

#[cfg(all(feature = "agent", feature = "crash-points"))]
mod crash_points;
#[cfg(all(feature = "agent", feature = "crash-points"))]
#[path = "../support/mod.rs"]
mod support;

fn is_thorough() -> bool {
    std::env::var_os("LOGCHUTE_THOROUGH").is_some()
}

/// Every `stride`th case, or more in a thorough run.
fn share<T>(cases: impl IntoIterator<Item = T>, stride: usize) -> impl Iterator<Item = T> {
    let asked = std::env::var("LOGCHUTE_THOROUGH").map_or(stride, |text| text.parse().unwrap_or(1));
    cases.into_iter().step_by(asked.clamp(1, stride))
}
