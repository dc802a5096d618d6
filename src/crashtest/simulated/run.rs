//! Runs a script: the life of the disk, across crashes and restarts.

use std::slice;

use fastrand::Rng;

use super::audit::{Auditor, Moments};
use super::script::{Script, Space, Step, Trouble};
use super::session::Session;
use crate::FileChannel;
use crate::api::Channel;
use crate::crashtest::oracle::{Inventory, Oracle};
use crate::crashtest::{Report, Violation, ensure, subject};
use crate::fs::sim::{Crash, Damage, Fault, SimDisk};

pub(super) struct Run<'a> {
    script: &'a Script,
    steps: slice::Iter<'a, Step>,
    pub disk: SimDisk,
    pub oracle: Oracle,
    pub auditor: Auditor<'a>,
    /// Decides what the steps leave open, apart from the auditor's draws.
    pub rng: Rng,
    pub last_serial: u64,
    moments: Moments,
    trouble: Option<Trouble>,
    /// How many faults had struck when the trouble was set up, or the channel opened.
    old_faults: u64,
    /// Whether an earlier trouble struck since the channel was opened.
    had_fault: bool,
    was_opened: bool,
}

impl<'a> Run<'a> {
    pub fn new(script: &'a Script, report: &'a mut Report) -> Self {
        let (disk, mut rng) = (SimDisk::new(script.seed), Rng::with_seed(script.seed));
        // A reused inode would order removals that need not be ordered.
        disk.reuse_inodes(false);
        disk.garble_at_power_cuts(true);
        disk.set_free_space(plenty(script));
        // A directory with no room to spare is the hardest, for renames on a full disk.
        disk.set_directory_block([1, 256, 4096][(script.seed % 3) as usize]);
        Self {
            script,
            steps: script.steps.iter(),
            moments: Moments::watch(&disk, script.scrutiny.operations, rng.u64(..)),
            disk,
            oracle: Oracle::default(),
            auditor: Auditor { layout: script.layout, report, rng: rng.fork(), space_is_short: false },
            rng,
            last_serial: 0,
            trouble: None,
            old_faults: 0,
            had_fault: false,
            was_opened: false,
        }
    }

    pub fn finish(mut self) -> Result<(), Violation> {
        let channel = self.play()?;
        self.crash(Crash::PowerCut);
        drop(channel);
        self.auditor
            .judge(&self.disk, &mut self.oracle)
            .map_err(|violation| violation.during("the last power cut"))?;
        Ok(())
    }

    /// Plays all steps, and leaves the channel open.
    pub fn play(&mut self) -> Result<FileChannel, Violation> {
        loop {
            let channel = self.open().map_err(|violation| self.locate(violation))?;
            let mut session = Session::new(&channel);
            loop {
                let Some(step) = self.steps.next() else {
                    drop(session);
                    return Ok(channel);
                };
                if !self.step(*step, &channel, &mut session).map_err(|violation| self.locate(violation))? {
                    break;
                }
            }
        }
    }

    fn locate(&self, violation: Violation) -> Violation {
        violation.during(format_args!("step {}", self.script.steps.len() - self.steps.len()))
    }

    /// Says whether the channel is still open.
    fn step(
        &mut self,
        step: Step,
        channel: &FileChannel,
        session: &mut Session<'_>,
    ) -> Result<bool, Violation> {
        match step {
            Step::Crash(crash, trouble) => {
                self.crash(crash);
                self.expect(trouble);
                return Ok(false);
            }
            Step::LoseCheckpoint(crash) => {
                self.crash(crash);
                return self.lose_checkpoints().map(|()| false);
            }
            Step::Reopen => return self.close(channel, session).map(|()| false),
            Step::Reconfigure(mut layout) => {
                self.close(channel, session)?;
                let old = self.auditor.layout;
                // A new directory needs room.
                let grows = layout.data_dirs > old.data_dirs && !self.auditor.space_is_short;
                layout.data_dirs = old.data_dirs + usize::from(grows);
                layout.dual_checkpoints &= old.dual_checkpoints || !self.auditor.space_is_short;
                self.auditor.layout = layout;
                return Ok(false);
            }
            Step::Expect(trouble) => self.expect(Some(trouble)),
            Step::Space(space) => self.set_space(space),
            Step::DropCaches => self.disk.drop_caches(),
            _ => session.step(step, self)?,
        }
        if self.disk.is_halted() {
            self.crash_as_expected();
            return Ok(false);
        }
        match channel.check() {
            Ok(()) => Ok(true),
            Err(_) if self.is_excused() => self.close(channel, session).map(|()| false),
            Err(error) => Err(Violation::new(format!("the channel failed with no fault: {error}"))),
        }
    }

    /// Calls into the channel, and then crashes the moments within that call. The oracle must already
    /// know what the call tries, and not yet how it ended.
    pub fn call<T>(&mut self, call: impl FnOnce() -> T) -> Result<T, Violation> {
        let outcome = call();
        self.auditor.crash_at(&self.moments, &self.oracle, Some(self.script.scrutiny.recovery_operations))?;
        Ok(outcome)
    }

    /// Whether something has gone wrong that lets an operation fail.
    pub fn is_excused(&self) -> bool {
        let fails = matches!(self.trouble, Some(Trouble::IoError(..) | Trouble::NoSpace(..)));
        self.disk.is_halted() || self.had_fault || fails && self.disk.faults_struck() > self.old_faults
    }

    fn open(&mut self) -> Result<FileChannel, Violation> {
        loop {
            let (disk, layout) = (self.disk.clone(), self.auditor.layout);
            (self.old_faults, self.had_fault) = (disk.faults_struck(), false);
            let lies = &self.script.lies_while_reopening;
            let lying = self.was_opened && !lies.is_empty();
            if lying {
                lies.iter().for_each(|lie| disk.inject(lie.clone()));
            } else if !self.was_opened {
                self.expect(None);
            }
            let opened = self.call(|| layout.open(&disk))?;
            if lying {
                self.expect(None);
            }
            match opened {
                _ if disk.is_halted() => {
                    self.auditor.report.crashes_in_recovery += 1;
                    self.crash_as_expected();
                }
                Ok(channel) => return self.learn_outcome(&channel).map(|()| channel),
                Err(_) if self.is_excused() => {}
                Err(violation) => return Err(violation),
            }
        }
    }

    /// Reads the recovered queue on a copy of the disk, so that the channel itself goes on untouched.
    fn learn_outcome(&mut self, channel: &FileChannel) -> Result<(), Violation> {
        self.was_opened = true;
        let copy = self.auditor.judge(&self.disk.fork(), &mut self.oracle)?;
        subject::check_undamaged(channel)?;
        if channel.check().is_ok() {
            let (cursors, events) = (Inventory::cursors_of(channel)?.cursors, channel.stats().events);
            ensure!(cursors == copy.cursors, "a second recovery finds other cursors than the first");
            ensure!(
                events == copy.events.len() as u64,
                "a second recovery finds other events than the first"
            );
        }
        Ok(())
    }

    fn close(&mut self, channel: &FileChannel, session: &mut Session<'_>) -> Result<(), Violation> {
        session.close(self)?;
        subject::check_undamaged(channel)?;
        if self.disk.is_halted() {
            self.crash_as_expected();
        }
        Ok(())
    }

    fn crash_as_expected(&mut self) {
        self.crash(if let Some(Trouble::Crash(crash, _)) = self.trouble { crash } else { Crash::Kill });
    }

    fn crash(&mut self, crash: Crash) {
        self.auditor.report.crashes += 1;
        self.disk = self.disk.crash(crash);
        self.moments = Moments::watch(&self.disk, self.script.scrutiny.operations, self.auditor.rng.u64(..));
        self.expect(None);
    }

    /// One trouble at a time: two read errors in a row would be damage.
    fn expect(&mut self, trouble: Option<Trouble>) {
        self.had_fault = self.is_excused();
        (self.trouble, self.old_faults) = (trouble, self.disk.faults_struck());
        self.disk.clear_faults();
        self.disk.halt_after(u64::MAX);
        self.script.lies.iter().for_each(|lie| self.disk.inject(lie.clone()));
        match trouble {
            Some(Trouble::Crash(_, spared)) => self.disk.halt_after(spared),
            Some(Trouble::IoError(op, spared)) => {
                self.disk.inject(Fault::io_error(op).after(spared).times(1))
            }
            Some(Trouble::NoSpace(op, spared)) => {
                self.disk.inject(Fault::no_space(op).after(spared).times(1))
            }
            Some(Trouble::ShortTransfers) => {
                self.disk.inject(Fault::short_writes());
                self.disk.inject(Fault::short_reads());
            }
            None => {}
        }
    }

    fn set_space(&mut self, space: Space) {
        self.auditor.space_is_short = space != Space::Plenty;
        match space {
            Space::None => self.disk.fill(),
            Space::Little(kib) => self.disk.set_free_space(kib << 10),
            Space::Plenty => self.disk.set_free_space(plenty(self.script)),
        }
    }

    fn lose_checkpoints(&mut self) -> Result<(), Violation> {
        for path in self.disk.files().iter().filter(|path| path.ends_with("queue.checkpoint")) {
            let (offset, mask) = (self.rng.u64(..100), self.rng.u8(1..));
            let harms =
                [Damage::Delete, Damage::Cut(offset), Damage::ZeroBlock(0), Damage::Flip { offset, mask }];
            let harm = harms[self.rng.usize(..harms.len())];
            self.disk.damage(path, harm).map_err(Violation::failed("harming the checkpoint"))?;
        }
        Ok(())
    }
}

/// More bytes than any run needs. With the smaller amount the channel pads few blocks, and so uses its slots more.
fn plenty(script: &Script) -> u64 {
    if script.seed & 2 == 0 { 1 << 30 } else { 64 << 20 }
}
