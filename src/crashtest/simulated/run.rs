//! Runs a script: the life of the disk, across crashes and restarts.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use super::audit::{Auditor, Circumstances, Moments, is_refusal};
use super::model::Model;
use super::operator::Backup;
use super::script::{Script, Space, Step, Trouble};
use super::session::{Producer, Session};
use super::tools::{Job, Tool};
use crate::FileChannel;
use crate::api::Channel;
use crate::crashtest::oracle::{Inventory, Milestone};
use crate::crashtest::seeds::Tally;
use crate::crashtest::{Layout, Violation, ensure};
use crate::fs::sim::{Crash, Fault, Op, SimDisk};

/// A lost write may be this many steps old.
const RECENT_STEPS: usize = 4;

pub(super) struct Run<'a> {
    script: &'a Script,
    /// Each with its number in the script.
    steps: VecDeque<(usize, Step)>,
    step_number: usize,
    pub disk: SimDisk,
    pub model: Model,
    pub auditor: Auditor<'a>,
    /// Decides what the steps leave open, apart from the auditor's draws.
    pub rng: Rng,
    pub producer: Producer,
    /// The last commit that was written, where that is all that a commit waits for.
    pub written: Option<u64>,
    pub backups: Vec<Backup>,
    pub unmounted: Option<PathBuf>,
    /// The disk before each of the last steps, if the script does harm.
    pub recent_disks: VecDeque<SimDisk>,
    pub does_harm: bool,
    last_serial: u64,
    moments: Moments,
    trouble: Option<Trouble>,
    /// How many faults had struck when the trouble was set up, or the channel opened.
    old_faults: u64,
    /// Whether an earlier trouble struck since the channel was opened.
    had_fault: bool,
    was_opened: bool,
}

impl<'a> Run<'a> {
    pub fn new(script: &'a Script, tally: &'a mut Tally) -> Self {
        let (disk, mut rng) = (SimDisk::new(script.seed), Rng::with_seed(script.seed));
        // A reused inode would order removals that need not be ordered.
        disk.reuse_inodes(false);
        disk.garble_at_power_cuts(true);
        disk.set_free_space(plenty(script));
        // A directory with no room to spare is the hardest, for renames on a full disk.
        disk.set_directory_block([1, 256, 4096][(script.seed % 3) as usize]);
        Self {
            script,
            steps: (1..).zip(script.steps.iter().copied()).collect(),
            step_number: 0,
            moments: Moments::watch(&disk, script.scrutiny.operations, rng.u64(..)),
            disk,
            model: Model::new(script.layout),
            auditor: Auditor::new(tally, rng.fork()),
            rng,
            producer: Producer::default(),
            written: None,
            backups: Vec::new(),
            unmounted: None,
            recent_disks: VecDeque::new(),
            does_harm: script.steps.iter().any(|step| matches!(step, Step::Harm(..))),
            last_serial: 0,
            trouble: None,
            old_faults: 0,
            had_fault: false,
            was_opened: false,
        }
    }

    /// Plays all steps, and judges a last power cut. Then the faults stop, and the same open channel must work.
    pub fn finish(mut self) -> Result<(), Violation> {
        let channel = self.play()?;
        self.call(|| ())?;
        self.disk.stop_observing();
        self.auditor
            .cut_power(&self.disk, Crash::PowerCut, &self.model)
            .map_err(|violation| violation.during("the last power cut"))?;
        self.expect(None);
        let outcome = match channel.cursors("") {
            Ok(_) => self.auditor.examine(&channel, &self.disk, &mut self.model),
            Err(_) if self.is_excused() => Ok(()),
            Err(error) => Err(Violation::failed("a sync")(error)),
        };
        outcome.map_err(|violation| violation.during("once the faults had stopped"))
    }

    /// Plays all steps, and leaves the channel open.
    pub fn play(&mut self) -> Result<FileChannel, Violation> {
        if self.script.begins_in_version_1 {
            self.begin_in_version_1();
            self.was_opened = true;
        }
        self.play_steps().map_err(|violation| violation.during(format_args!("step {}", self.step_number)))
    }

    fn play_steps(&mut self) -> Result<FileChannel, Violation> {
        loop {
            while self.was_opened && self.steps.front().is_some_and(|(_, step)| step.suits_any_stop()) {
                self.next_step().map_or(Ok(()), |step| self.while_stopped(step))?;
            }
            let channel = self.open()?;
            let mut session = Session::new(&channel);
            loop {
                let Some(step) = self.next_step() else {
                    drop(session);
                    return Ok(channel);
                };
                if !self.while_open(step, &channel, &mut session)? {
                    break;
                }
            }
        }
    }

    fn next_step(&mut self) -> Option<Step> {
        let step;
        (self.step_number, step) = self.steps.pop_front()?;
        log::debug!("step {}: {step:?}", self.step_number);
        if self.does_harm && !matches!(step, Step::Harm(..)) {
            self.recent_disks.truncate(RECENT_STEPS - 1);
            self.recent_disks.push_front(self.disk.fork());
        }
        Some(step)
    }

    /// Has these steps come next.
    pub fn insert(&mut self, steps: &[Step]) {
        steps.iter().rev().for_each(|step| self.steps.push_front((self.step_number, *step)));
    }

    /// Has the channel opened before anything else is done to it.
    pub fn open_next(&mut self) {
        self.insert(&[Step::Wait]);
    }

    /// Says whether the channel is still open.
    fn while_open(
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
                let mut rng = self.rng.fork();
                return self.lose_checkpoints(&mut rng).map(|()| false);
            }
            Step::Remount if self.unmounted.is_none() => {}
            Step::Harm(harm, aim) if !harm.needs_a_stop() => {
                if session.sync(self)? {
                    self.harm(harm, aim)?;
                }
            }
            Step::Backup => self.back_up(),
            Step::Expect(trouble) => self.expect(Some(trouble)),
            // Its takes may not be believed, and then the files that they have freed are no reserve.
            Step::Space(Space::None | Space::Little(_)) if self.model.oracle.lacks_snapshot() => {}
            Step::Space(space) => self.set_space(space),
            Step::DropCaches => self.disk.drop_caches(),
            Step::ClockJump(hours) => {
                self.disk.advance_clock(Duration::from_secs(u64::from(hours) * 60 * 60));
                self.model.oracle.reach(Milestone::Retaining);
            }
            _ if step.needs_a_stop() => {
                if self.close(session)? || step.suits_any_stop() || step == Step::Remount {
                    self.while_stopped(step)?;
                }
                return Ok(false);
            }
            _ => {
                session.step(step, self)?;
                if matches!(step, Step::Idle(100..) | Step::Maintain | Step::Checkpoint) && !self.is_excused()
                {
                    self.probe()?;
                }
            }
        }
        if self.disk.is_halted() {
            self.crash_as_expected();
            return Ok(false);
        }
        match channel.check() {
            Ok(()) => Ok(true),
            Err(_) if self.is_excused() => self.close(session).map(|_| false),
            Err(error) => Err(Violation::new(format!("the channel failed with no fault: {error}"))),
        }
    }

    fn while_stopped(&mut self, step: Step) -> Result<(), Violation> {
        match step {
            Step::Harm(harm, aim) => self.harm(harm, aim)?,
            Step::Backup => self.back_up(),
            Step::Restore(restore, aim) => self.restore(restore, aim)?,
            Step::Unmount(aim) => self.unmount(aim)?,
            Step::Remount => self.remount()?,
            Step::LoseDisk(aim) => self.lose_disk(aim)?,
            Step::ForgetKeys => self.forget_keys()?,
            Step::StartTwice => self.start_twice()?,
            Step::Tool(tool @ Tool::Repair { .. }) => self.use_tool(tool)?,
            Step::Tool(tool) => {
                self.use_tool(tool)?;
                self.open_next();
            }
            Step::Reconfigure(layout) => self.reconfigure(layout),
            _ => {}
        }
        Ok(())
    }

    fn reconfigure(&mut self, mut layout: Layout) {
        let (old, model) = (self.model.layout, &mut self.model);
        // A new directory needs room, and an old one may hold the reserve.
        if model.space_is_short {
            layout.data_dirs = old.data_dirs;
            layout.dual_checkpoints &= old.dual_checkpoints;
            layout.moves_checkpoint = old.moves_checkpoint;
        }
        if layout.moves_checkpoint != old.moves_checkpoint {
            model.oracle.expose_checkpoint();
        }
        model.oracle.reach(Milestone::Retaining);
        model.had_plaintext |= layout.active_key.is_none();
        model.layout = layout;
        self.auditor.tally.note("operator: change settings");
        self.open_next();
    }

    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Calls into the channel, and then crashes the moments within that call. The oracle must already
    /// know what the call tries, and not yet how it ended.
    pub fn call<T>(&mut self, call: impl FnOnce() -> T) -> Result<T, Violation> {
        self.call_during(None, call)
    }

    pub fn call_during<T>(&mut self, job: Option<&Job>, call: impl FnOnce() -> T) -> Result<T, Violation> {
        let faults = self.disk.faults_struck();
        let outcome = call();
        self.crash_moments(faults, job).map(|()| outcome)
    }

    /// Crashes the moments since `faults` faults had struck.
    fn crash_moments(&mut self, faults: u64, job: Option<&Job>) -> Result<(), Violation> {
        if self.disk.faults_struck() > faults && self.trouble.is_some_and(Trouble::fails) {
            self.written = None;
            self.model.note_fault(&self.disk);
        }
        let (circumstances, deeper) =
            (Circumstances { job, written: self.written }, self.script.scrutiny.recovery_operations);
        self.auditor.crash_at(&self.moments, &self.model, circumstances, Some(deeper))
    }

    /// Whether something has gone wrong that lets an operation fail.
    pub fn is_excused(&self) -> bool {
        self.disk.is_halted() || self.had_fault || self.struck_trouble().is_some_and(Trouble::fails)
    }

    pub fn was_denied_space(&self) -> bool {
        matches!(self.struck_trouble(), Some(Trouble::NoSpace(..)))
    }

    fn struck_trouble(&self) -> Option<Trouble> {
        self.trouble.filter(|_| self.disk.faults_struck() > self.old_faults)
    }

    /// Whether nothing has kept the channel from its housekeeping.
    pub fn is_untroubled(&self) -> bool {
        !self.is_excused() && !self.model.space_is_short
    }

    /// The faults so far excuse nothing more.
    pub fn note_faults(&mut self) {
        (self.old_faults, self.had_fault) = (self.disk.faults_struck(), false);
    }

    fn open(&mut self) -> Result<FileChannel, Violation> {
        loop {
            let (disk, layout) = (self.disk.clone(), self.model.layout);
            self.note_faults();
            let lies = &self.script.lies_while_reopening;
            let lying = self.was_opened && !lies.is_empty();
            if lying {
                lies.iter().for_each(|lie| disk.inject(lie.clone()));
            } else if !self.was_opened {
                self.expect(None);
            }
            let (before, faults) = (disk.fingerprint(), disk.faults_struck());
            let opened = FileChannel::open_with(layout.options(&disk));
            if self.unmounted.is_some() && opened.as_ref().is_err_and(is_refusal) {
                // It has changed nothing, which is checked below, so a crash leads to the same refusal.
                self.moments =
                    Moments::watch(&disk, self.script.scrutiny.operations, self.auditor.rng.u64(..));
            }
            self.crash_moments(faults, None)?;
            if lying {
                self.expect(None);
            }
            match opened {
                _ if disk.is_halted() => {
                    self.auditor.tally.report.crashes_in_recovery += 1;
                    self.crash_as_expected();
                }
                Ok(channel) => return self.learn_outcome(&channel).map(|()| channel),
                Err(error) if is_refusal(&error) => self.answer_refusal(&error, before)?,
                Err(_) if self.is_excused() => disk.advance_clock(Duration::from_secs(1)),
                Err(error) if self.model.allows_retry(&error) => {}
                Err(error) => return Err(Violation::failed("opening")(error)),
            }
        }
    }

    /// Reads the recovered queue on a copy of the disk, so that the channel itself goes on untouched.
    fn learn_outcome(&mut self, channel: &FileChannel) -> Result<(), Violation> {
        self.was_opened = true;
        let copy = self.auditor.judge(&self.disk, &mut self.model)?;
        if channel.check().is_ok() {
            let (cursors, events) = (Inventory::cursors_of(channel)?.cursors, channel.stats().events);
            ensure!(cursors == copy.cursors, "a second recovery finds other cursors than the first");
            let is_same = events == copy.events.len() as u64 || !self.model.oracle.is_unharmed();
            ensure!(is_same, "a second recovery finds other events than the first");
        }
        self.model.recovered(&copy);
        if self.is_untroubled() {
            self.model.oracle.reach(Milestone::Checkpointed);
        }
        Ok(())
    }

    /// Says whether it was a clean stop, which leaves nothing in doubt.
    fn close(&mut self, session: &mut Session<'_>) -> Result<bool, Violation> {
        let is_clean = session.close(self)? && !self.disk.is_halted();
        if self.disk.is_halted() {
            self.crash_as_expected();
        }
        self.written = None;
        Ok(is_clean && !self.model.oracle.has_doubts())
    }

    pub fn crash_as_expected(&mut self) {
        self.crash(if let Some(Trouble::Crash(crash, _)) = self.trouble { crash } else { Crash::Kill });
    }

    fn crash(&mut self, crash: Crash) {
        let (before, after) = (self.disk.fork(), self.disk.crash(crash));
        if crash != Crash::Kill {
            self.model.cut_power(&before, &after, self.does_harm);
            // What was only in the cache is gone, so no lost write can show it again.
            self.recent_disks.iter_mut().for_each(|disk| *disk = disk.image(Crash::PowerCutLosingAll, 0));
        }
        self.auditor.count_crash(after.fingerprint());
        self.boot(after);
    }

    /// Goes on with a disk that no process has used.
    pub fn boot(&mut self, disk: SimDisk) {
        (self.disk, self.written) = (disk, None);
        self.moments = Moments::watch(&self.disk, self.script.scrutiny.operations, self.auditor.rng.u64(..));
        self.expect(None);
    }

    /// One trouble at a time: two read errors in a row would be damage.
    pub fn expect(&mut self, trouble: Option<Trouble>) {
        self.had_fault = self.is_excused();
        (self.trouble, self.old_faults) = (trouble, self.disk.faults_struck());
        self.disk.clear_faults();
        self.disk.halt_after(u64::MAX);
        let mut faults = self.script.lies.clone();
        match trouble {
            Some(Trouble::Crash(_, spared)) => self.disk.halt_after(spared),
            Some(Trouble::IoError(op, spared)) => faults.push(Fault::io_error(op).after(spared).times(1)),
            Some(Trouble::NoSpace(op, spared)) => faults.push(Fault::no_space(op).after(spared).times(1)),
            Some(Trouble::ReadOutage { spared, millis }) => {
                faults.push(Fault::io_error(Op::Read).after(spared).lasting(Duration::from_millis(millis)))
            }
            Some(Trouble::WrongRead { spared, offset }) => {
                faults.push(Fault::wrong_reads(offset..offset + 512).after(spared).times(1))
            }
            Some(Trouble::ShortTransfers) => faults.extend([Fault::short_writes(), Fault::short_reads()]),
            None => {}
        }
        faults.into_iter().for_each(|fault| self.disk.inject(fault));
    }

    pub fn free_space(&mut self) {
        self.set_space(Space::Plenty);
    }

    fn set_space(&mut self, space: Space) {
        if std::mem::replace(&mut self.model.space_is_short, space != Space::Plenty) {
            self.model.oracle.reach(Milestone::Retaining);
        }
        match space {
            Space::None => self.disk.fill(),
            Space::Little(kib) => self.disk.set_free_space(kib << 10),
            Space::Plenty => self.disk.set_free_space(plenty(self.script)),
        }
    }
}

/// More bytes than any run needs. With the smaller amount the channel pads few blocks, and so uses its slots more.
fn plenty(script: &Script) -> u64 {
    if script.seed & 2 == 0 || script.layout.segment_bytes > 1 << 20 { 1 << 30 } else { 64 << 20 }
}
