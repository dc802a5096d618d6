//! Judges crash images: each must open, hold what the oracle allows, drain, and take a put.

use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;

use crate::Batch;
use crate::api::Channel;
use crate::crashtest::oracle::{Inventory, Oracle};
use crate::crashtest::test_value::TestValue;
use crate::crashtest::{Layout, Report, Violation, ensure, subject};
use crate::fs::sim::{Crash, Op, SimDisk};

/// Which moments are crashed, besides those that a script names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scrutiny {
    /// The share of file operations before which the run is killed, and its power cut.
    pub operations: f64,
    /// The same share, of the operations of each recovery from those crashes.
    pub recovery_operations: f64,
}

impl Scrutiny {
    /// No other moments.
    pub const NONE: Self = Self { operations: 0.0, recovery_operations: 0.0 };
    /// Some moments, so that many different runs fit in the time.
    pub const SAMPLED: Self = Self { operations: 0.05, recovery_operations: 0.02 };
    /// Every operation.
    #[cfg(feature = "internals")]
    pub const EVERY_OPERATION: Self = Self { operations: 1.0, recovery_operations: 0.0 };
    /// Every operation, and every operation of each recovery.
    #[cfg(feature = "internals")]
    pub const EVERY_PAIR: Self = Self { operations: 1.0, recovery_operations: 1.0 };
}

/// Forks of a disk, each from just before the operation that it names.
pub(super) struct Moments(Receiver<(String, SimDisk)>);

impl Moments {
    pub fn watch(disk: &SimDisk, share: f64, seed: u64) -> Self {
        let (sender, moments) = mpsc::channel();
        let mut rng = Rng::with_seed(seed);
        if share > 0.0 {
            disk.observe(move |operation, fork| {
                // Just before a file's sync, the most is at stake.
                let weight = if operation.op == Op::Sync { 2.0 } else { 1.0 };
                if rng.f64() < share * weight {
                    sender.send((operation.to_string(), fork)).unwrap_or_default();
                }
            });
        }
        Self(moments)
    }

    /// A kill and a power cut at each moment seen so far, with a description.
    pub fn images(&self, mut rng: Rng) -> impl Iterator<Item = (Crash, String, SimDisk)> {
        self.0.try_iter().flat_map(move |(operation, fork)| {
            [Crash::Kill, Crash::PowerCut]
                .map(|crash| (crash, format!("{crash:?} before {operation}"), fork.image(crash, rng.u64(..))))
        })
    }
}

pub(super) struct Auditor<'a> {
    pub layout: Layout,
    pub report: &'a mut Report,
    pub rng: Rng,
    /// Whether puts and checkpoints may be refused for want of space.
    pub space_is_short: bool,
}

impl Auditor<'_> {
    /// Crashes each moment seen so far, and `deeper` of the moments of those recoveries.
    pub fn crash_at(
        &mut self,
        moments: &Moments,
        oracle: &Oracle,
        deeper: Option<f64>,
    ) -> Result<(), Violation> {
        for (crash, moment, image) in moments.images(self.rng.fork()) {
            self.report.crashes += 1;
            self.report.crashes_in_recovery += u64::from(deeper.is_none());
            self.audit(&image, &mut oracle.clone(), deeper, crash == Crash::Kill && deeper.is_some())
                .map_err(|violation| violation.during(moment))?;
        }
        Ok(())
    }

    /// Judges a disk that nobody else uses, deciding the oracle's commits in doubt, and returns what it held.
    pub fn judge(&mut self, disk: &SimDisk, oracle: &mut Oracle) -> Result<Inventory, Violation> {
        self.audit(disk, oracle, None, false)
    }

    fn audit(
        &mut self,
        disk: &SimDisk,
        oracle: &mut Oracle,
        deeper: Option<f64>,
        then_cut_power: bool,
    ) -> Result<Inventory, Violation> {
        let moments = Moments::watch(disk, deeper.unwrap_or(0.0), self.rng.u64(..));
        let channel = self.layout.open(disk)?;
        disk.stop_observing();
        self.crash_at(&moments, oracle, None)?;
        let recovered = then_cut_power.then(|| disk.image(Crash::PowerCutLosingAll, 0));

        let counted = channel.stats().events;
        let inventory = subject::drain(&channel)?;
        oracle.judge(&inventory)?;
        subject::check_undamaged(&channel)?;
        ensure!(
            counted == inventory.events.len() as u64,
            "{counted} events are counted, not {}",
            inventory.events.len()
        );
        if self.space_is_short {
            disk.set_free_space(1 << 30);
        }
        check_next_put(&channel, oracle.highest_sequence())?;
        // Closing would only cost time.
        disk.halt_after(0);

        // A kill leaves unsynced bytes, and what recovery makes of them must not be taken back.
        if let Some(recovered) = recovered {
            self.report.crashes += 1;
            self.judge(&recovered, oracle)
                .map_err(|violation| violation.during("a power cut after recovery"))?;
        }
        Ok(inventory)
    }
}

/// An empty channel must take an event, and give it a number that none delivered before had.
pub(super) fn check_next_put(channel: &dyn Channel, highest: Option<u64>) -> Result<(), Violation> {
    let probe = TestValue { serial: u64::MAX, len: 20 };
    channel
        .put_batch(&Batch::from_iter([&probe.event()]), "", &[])
        .map_err(Violation::failed("the next put"))?;
    let events = subject::drain(channel)?.events;
    ensure!(
        events.len() == 1 && events[0].event == probe,
        "after a drain and one put, the channel gave {events:?}"
    );
    ensure!(Some(events[0].sequence) > highest, "number {} was given out twice", events[0].sequence);
    Ok(())
}
