//! Judges crash images: each must open, hold what the oracle allows, drain, and take a put.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use memchr::memmem;

use super::model::Model;
use super::tools::Job;
use crate::api::Channel;
use crate::channel::file::{OpenError, Options};
use crate::crashtest::oracle::{Delivered, Inventory};
use crate::crashtest::seeds::Tally;
use crate::crashtest::test_value::{OWNERS, PLAINTEXT, TestValue};
use crate::crashtest::{Violation, ensure, subject};
use crate::fs::sim::{Crash, Op, SimDisk};
use crate::inspect::Error;
use crate::{Batch, FileChannel};

/// How many power cuts are drawn, in search of one that leaves something new.
const DRAWS: usize = 3;

/// Which moments are crashed, besides those that a script names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scrutiny {
    /// The share of file operations before which the run is killed, and its power cut. Below 1, those with
    /// unsynced writes at stake get more, and the others less.
    pub operations: f64,
    /// The same share, of the operations of each recovery from those crashes.
    pub recovery_operations: f64,
}

impl Scrutiny {
    /// No other moments.
    pub const NONE: Self = Self { operations: 0.0, recovery_operations: 0.0 };
    /// Some moments, so that many different runs fit in the time.
    pub const SAMPLED: Self = Self { operations: 0.05, recovery_operations: 0.01 };
    /// Every operation.
    #[cfg(feature = "internals")]
    pub const EVERY_OPERATION: Self = Self { operations: 1.0, recovery_operations: 0.0 };
    /// Every operation, and every operation of each recovery.
    #[cfg(feature = "internals")]
    pub const EVERY_PAIR: Self = Self { operations: 1.0, recovery_operations: 1.0 };
}

/// The disk just before an operation, and the crashes to try there.
struct Moment {
    operation: String,
    disk: SimDisk,
    crashes: &'static [Crash],
}

/// The moments that have been chosen, and not yet crashed.
pub(super) struct Moments(Receiver<Moment>);

impl Moments {
    pub fn watch(disk: &SimDisk, share: f64, seed: u64) -> Self {
        use Crash::{Kill, PowerCut};
        let ((sender, moments), mut rng) = (mpsc::channel(), Rng::with_seed(seed));
        if share > 0.0 {
            disk.watch(move |moment| {
                let operation = &moment.operation;
                let (weight, crashes): (_, &[_]) = match operation.op {
                    _ if share >= 1.0 => (1.0, &[Kill, PowerCut]),
                    // Just before the sync of a segment, the most is at stake.
                    Op::Sync if super::stored::stem(operation.path).is_some() => {
                        (3.0, &[Kill, PowerCut, PowerCut, PowerCut])
                    }
                    Op::Sync | Op::SyncDir => (1.0, &[Kill, PowerCut]),
                    _ => (0.5, &[Kill, PowerCut]),
                };
                if rng.f64() < share * weight {
                    let crashes = if moment.unsynced().is_empty() { &crashes[..1] } else { crashes };
                    let moment = Moment { operation: operation.to_string(), disk: moment.fork(), crashes };
                    sender.send(moment).unwrap_or_default();
                }
            });
        }
        Self(moments)
    }

    /// Each crash of each moment seen so far, with a description.
    #[cfg(feature = "internals")]
    pub fn images(&self) -> impl Iterator<Item = (String, SimDisk)> {
        self.0.try_iter().zip(0..).flat_map(|(Moment { operation, disk, crashes }, variant)| {
            crashes
                .iter()
                .map(move |crash| (format!("{crash:?} before {operation}"), disk.image(*crash, variant)))
        })
    }
}

pub(super) struct Auditor<'a> {
    pub tally: &'a mut Tally,
    pub rng: Rng,
    /// The event that each id has named, in every history that the run has tried.
    ids: HashMap<(u64, u64), TestValue>,
    /// The tag that each nonce has led to, likewise.
    nonces: HashMap<u128, u128>,
    /// The fingerprint of each crash, with the oracle's moment.
    seen: HashSet<(u64, u64)>,
}

/// What goes on when a crash strikes.
#[derive(Clone, Copy, Default)]
pub(super) struct Circumstances<'a> {
    /// A tool that is run again after the crash.
    pub job: Option<&'a Job>,
    /// The last commit that a kill must not cost, though a power cut may.
    pub written: Option<u64>,
}

impl<'a> Auditor<'a> {
    pub fn new(tally: &'a mut Tally, rng: Rng) -> Self {
        Self { tally, rng, ids: HashMap::new(), nonces: HashMap::new(), seen: HashSet::new() }
    }

    /// A copy that draws other random numbers.
    pub fn fork(&mut self, disk: &SimDisk) -> SimDisk {
        disk.image(Crash::Kill, self.rng.u64(..))
    }

    pub fn count_crash(&mut self, fingerprint: u64) {
        self.tally.report.crashes += 1;
        self.tally.states.push(fingerprint);
    }

    /// Crashes each moment seen so far, and `deeper` of the moments of those recoveries.
    pub fn crash_at(
        &mut self,
        moments: &Moments,
        model: &Model,
        circumstances: Circumstances<'_>,
        deeper: Option<f64>,
    ) -> Result<(), Violation> {
        for Moment { operation, disk, crashes } in moments.0.try_iter() {
            for crash in crashes {
                // A power cut often leaves what another did. That is worth judging again only if more is owed by now.
                let is_new = |(_, fingerprint): &(SimDisk, u64)| {
                    self.seen.insert((*fingerprint, model.oracle.now())) || *crash == Crash::Kill
                };
                let images = std::iter::repeat_with(|| disk.image(*crash, self.rng.u64(..))).take(DRAWS);
                let Some((image, fingerprint)) = images.map(|it| (it.clone(), it.fingerprint())).find(is_new)
                else {
                    continue;
                };
                self.count_crash(fingerprint);
                self.tally.report.crashes_in_recovery += u64::from(deeper.is_none());
                let mut model = model.clone();
                if *crash != Crash::Kill {
                    model.cut_power(&disk, &image, false);
                }
                self.recover(&image, *crash, model, circumstances, deeper)
                    .map_err(|violation| violation.during(format_args!("{crash:?} before {operation}")))?;
            }
        }
        Ok(())
    }

    /// Judges what a power cut would leave of the disk.
    pub fn cut_power(&mut self, disk: &SimDisk, crash: Crash, model: &Model) -> Result<(), Violation> {
        let (image, mut model) = (disk.image(crash, self.rng.u64(..)), model.clone());
        self.count_crash(image.fingerprint());
        model.cut_power(disk, &image, false);
        self.recover(&image, crash, model, Circumstances::default(), None)
    }

    fn recover(
        &mut self,
        image: &SimDisk,
        crash: Crash,
        mut model: Model,
        Circumstances { job, written }: Circumstances<'_>,
        deeper: Option<f64>,
    ) -> Result<(), Violation> {
        if let Some(job) = job {
            image.set_free_space(1 << 30);
            let mut outcome = job.run(image, model.layout);
            if outcome.as_ref().is_err_and(asks_for_a_start) {
                // The first try has set the strays aside, so the agent can start, as the error asks.
                model.layout.open(image)?.close().map_err(Violation::failed("closing"))?;
                outcome = job.run(image, model.layout);
            }
            let retry =
                |error| if model.allows_retry(&error) { job.run(image, model.layout) } else { Err(error) };
            outcome.or_else(retry).map_err(Violation::failed("running the tool again"))?;
            job.check(image, model.layout)?;
        }
        let moments = Moments::watch(image, deeper.unwrap_or(0.0), self.rng.u64(..));
        let opened = FileChannel::open_with(model.layout.options(image));
        image.stop_observing();
        self.crash_at(&moments, &model, Circumstances::default(), None)?;
        let channel = match opened {
            Err(error) if model.allows_retry(&error) => model.layout.open(image)?,
            Err(error) if is_refusal(&error) && model.may_refuse => {
                model.oracle.repair(false);
                image.set_free_space(1 << 30);
                Job::REPAIR.run(image, model.layout).map_err(Violation::failed("a repair"))?;
                model.layout.open(image)?
            }
            opened => opened.map_err(Violation::failed("opening"))?,
        };
        if let Some(number) = written.filter(|_| crash == Crash::Kill) {
            model.oracle.acknowledge(0, number);
        }
        let recovered = (crash == Crash::Kill && deeper.is_some()).then(|| image.fork());
        self.examine(&channel, image, &mut model)?;

        // A kill leaves unsynced bytes, and what recovery makes of them must not be taken back.
        recovered.map_or(Ok(()), |recovered| {
            self.cut_power(&recovered, Crash::PowerCutLosingAll, &model)
                .map_err(|violation| violation.during("a power cut after recovery"))
        })
    }

    /// Judges a copy of the disk, deciding the oracle's commits in doubt, and returns what it held.
    pub fn judge(&mut self, disk: &SimDisk, model: &mut Model) -> Result<Inventory, Violation> {
        let disk = self.fork(disk);
        let encrypts = model.layout.active_key.is_some();
        if encrypts && !model.had_plaintext {
            check_no_plaintext(&disk, |_| true)?;
        }
        if encrypts {
            for (nonce, tag) in model.segments(&disk).values().flat_map(|segment| &segment.nonces) {
                ensure!(self.nonces.entry(*nonce).or_insert(*tag) == tag, "a nonce has been used twice");
            }
        }
        let channel = model.layout.open(&disk)?;
        let inventory = self.drain(&channel, model)?;
        let is_unharmed = model.oracle.is_unharmed() && !model.has_stale_bytes;
        if encrypts && model.had_plaintext && !model.space_is_short && is_unharmed {
            channel.maintain().map_err(Violation::failed("housekeeping"))?;
            let Options { data_dirs, checkpoint_dir, .. } = model.layout.options(&disk);
            check_no_plaintext(&disk, |path| {
                let is_in_use = data_dirs.iter().chain([&checkpoint_dir]).any(|dir| path.starts_with(dir));
                is_in_use && path.extension().is_none_or(|it| it != "tail" && it != "damaged")
            })?;
        }
        self.check_progress(&channel, &disk, model).map(|()| inventory)
    }

    /// Drains and judges an open channel, which must then take a put. That is the end of its disk.
    pub fn examine(
        &mut self,
        channel: &FileChannel,
        disk: &SimDisk,
        model: &mut Model,
    ) -> Result<(), Violation> {
        self.drain(channel, model)?;
        self.check_progress(channel, disk, model)
    }

    pub fn drain(&mut self, channel: &FileChannel, model: &mut Model) -> Result<Inventory, Violation> {
        let before = channel.stats();
        let inventory = subject::drain(channel)?;
        let after = channel.stats();
        model.oracle.judge(&inventory)?;
        if model.oracle.judge_losses(&inventory, &channel.losses(), &after)? > 0 {
            self.tally.note("outcome: events lost to harm, and counted");
        }
        let (counted, left) =
            (before.events, inventory.events.len() as u64 + after.lost_events - before.lost_events);
        ensure!(
            counted == left,
            "{counted} events were counted as queued, and {left} were delivered or lost"
        );
        self.check_ids(&inventory.events).map(|()| inventory)
    }

    pub fn check_ids(&mut self, events: &[Delivered]) -> Result<(), Violation> {
        for Delivered { event, sequence, incarnation } in events {
            let first = self.ids.entry((*incarnation, *sequence)).or_insert(*event);
            ensure!(first == event, "events {} and {} have the same id", first.serial, event.serial);
        }
        Ok(())
    }

    /// An empty channel with space must take an event, and give it a number and an id that none had before.
    pub fn check_progress(
        &mut self,
        channel: &FileChannel,
        disk: &SimDisk,
        model: &Model,
    ) -> Result<(), Violation> {
        if model.space_is_short {
            disk.set_free_space(1 << 30);
        }
        let probe = TestValue { serial: u64::MAX, len: 20 };
        channel
            .put_batch(&Batch::from_iter([&probe.event()]), "", &[])
            .map_err(Violation::failed("the next put"))?;
        let events = subject::peek(channel)?.events;
        let is_probe = events.len() == 1 && events[0].event == probe;
        ensure!(is_probe, "after a drain and one put, the channel gave {events:?}");
        let number = events[0].sequence;
        ensure!(Some(number) > model.oracle.highest_sequence(), "number {number} was given out twice");
        // Closing would only cost time.
        disk.halt_after(0);
        self.check_ids(&events)
    }
}

/// Whether the channel asks for a disk to be mounted, or for a repair.
pub(super) fn is_refusal(error: &OpenError) -> bool {
    matches!(error, OpenError::LogMissing { .. } | OpenError::Stray { .. })
}

/// Whether a tool asks for the agent to be started first.
fn asks_for_a_start(error: &Error) -> bool {
    match error {
        Error::OnlyHealed { cause, .. } => asks_for_a_start(cause),
        _ => matches!(error, Error::NotEncryptedYet(_)),
    }
}

/// No chosen file of the channel's shows an event or a cursor.
fn check_no_plaintext(disk: &SimDisk, is_chosen: impl Fn(&Path) -> bool) -> Result<(), Violation> {
    for path in disk.files().iter().filter(|path| path.starts_with("/channel") && is_chosen(path)) {
        let bytes = disk.read(path).map_err(Violation::failed("reading a file"))?;
        let mut signs = OWNERS.iter().map(|owner| owner.as_bytes()).chain([&PLAINTEXT[..]]);
        ensure!(
            !signs.any(|sign| memmem::find(&bytes, sign).is_some()),
            "{} holds plaintext",
            path.display()
        );
    }
    Ok(())
}
