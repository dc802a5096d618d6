//! Carrying out a script, and telling the oracle what harm each step does.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::agent::{Agent, POSITION_FILE, Polled};
use super::hop::Network;
use super::host::{Failure, Host, Volume};
use super::lines::format_of;
use super::oracle::Oracle;
use super::output::{self, FOREIGN_LINE, OutputFile};
use super::script::{Act, ChannelKind, Script, Settings, Step};
use crate::api::{ComponentError, Counters};
use crate::crashtest::seeds::Tally;
use crate::crashtest::{Violation, ensure};
use crate::fs::if_found;
use crate::fs::sim::{Crash, Damage};

/// No backlog of a run needs this many calls.
const MOST_CALLS: usize = 10_000;

struct Backup {
    files: Vec<(PathBuf, Vec<u8>)>,
    /// How many pieces the source was known to be past.
    passed: usize,
    may_be_mid_write: bool,
}

pub(super) struct Run<'a> {
    script: &'a Script,
    tally: &'a mut Tally,
    host: Host,
    oracle: Oracle,
    settings: Settings,
    agent: Option<Agent>,
    network: Arc<Mutex<Network>>,
    /// Those of all the agent's runs together.
    counters: Counters,
    backups: BTreeMap<Volume, Backup>,
    /// How many crashes and faults there have been.
    upsets: u64,
    /// The rest are reset by each judgement. Whether a crash or a fault may have interrupted a write.
    may_be_mid_write: bool,
    /// Whether the agent has a reason to report a failure.
    may_fail: bool,
    /// Whether the position file may be all that knows the positions, because the channel is of a new type.
    is_adopting: bool,
    /// Whether the sink may have lost track of a file. It is never reset.
    may_leave_files: bool,
}

fn broken(error: io::Error) -> Violation {
    Violation::new(format!("the simulation itself failed: {error}"))
}

impl Script {
    pub(super) fn run_into(&self, tally: &mut Tally) -> Result<(), Violation> {
        let (agent, counters, backups, upsets, may_be_mid_write, may_fail, is_adopting, may_leave_files) =
            Default::default();
        let (host, oracle, settings) =
            (Host::new(self).map_err(broken)?, Oracle::new(&self.programs), self.settings);
        let mut run = Run {
            script: self,
            tally,
            host,
            oracle,
            settings,
            agent,
            network: Arc::default(),
            counters,
            backups,
            upsets,
            may_be_mid_write,
            may_fail,
            is_adopting,
            may_leave_files,
        };
        // What is rotated before the source first starts is history, and is not read.
        run.settle().map_err(|violation| violation.during("at the start"))?;
        for (step, number) in self.steps.iter().zip(1..) {
            run.step(*step).map_err(|violation| violation.during(format!("in step {number}")))?;
        }
        run.end().map_err(|violation| violation.during("at the end"))
    }
}

impl Run<'_> {
    fn step(&mut self, step: Step) -> Result<(), Violation> {
        match step {
            Step::Program(program, act) => {
                self.plan(program, act, 0);
                self.host.machine().programs.finish().map_err(broken)?;
            }
            Step::Meanwhile(program, act, pace) => self.plan(program, act, pace),
            Step::Poll(times) => self.repeat(times, Agent::poll)?,
            Step::Read => self.read()?,
            Step::Deliver(times) => self.repeat(times, Agent::deliver)?,
            Step::Forward(times) => self.repeat(times, Agent::forward)?,
            Step::Network(mishap) => self.network.lock().coming.push_back(mishap),
            Step::Arrive => self.repeat(1, Agent::receive_late)?,
            Step::Maintain { checkpoints } => self.repeat(1, |agent| agent.maintain(checkpoints))?,
            Step::Wait(millis) => self.wait(millis)?,
            Step::Settle => self.settle()?,
            Step::CrashSoon { crash, volume, after } => {
                self.host.machine().coming_crash = Some((crash, volume, after))
            }
            Step::Crash(crash) => self.crash(crash)?,
            Step::Fail { volume, op, after, times } => {
                self.host.machine().failures.push(Failure { volume, op, spared: after, left: times });
            }
            Step::Fill(volume, free_bytes) => self.host.machine().fill(volume, free_bytes),
            Step::Mend => self.host.machine().mend(),
            Step::Stop => self.stop()?,
            Step::Configure(settings) => self.configure(settings)?,
            Step::BackUp(volume) => self.back_up(volume)?,
            Step::Restore(volume) => self.restore(volume)?,
            Step::DeletePositions => self.delete_positions()?,
            Step::CopyLogs => self.copy_logs()?,
            Step::Meddle => self.meddle()?,
        }
        Ok(())
    }

    fn plan(&mut self, program: usize, act: Act, pace: u64) {
        if matches!(act, Act::Rotate { .. }) && pace > 0 && self.script.programs[program].packing.is_some() {
            // A file that is being packed can be out of sight at the moment of a look.
            self.oracle.may_reorder(program);
        }
        match act {
            Act::Rotate { .. } if self.agent.is_none() => {
                self.tally.note("a log was rotated while the agent was down")
            }
            Act::Rotate { .. } if pace > 0 => self.tally.note("a log was rotated while the source looked"),
            // It also changes which of two files looks older.
            Act::WriteLate { .. } => self.oracle.may_reorder(program),
            _ => {}
        }
        let mut machine = self.host.machine();
        machine.programs.plan(program, act);
        machine.pace = pace;
    }

    fn wait(&mut self, millis: u64) -> Result<(), Violation> {
        self.host.machine().programs.wait(Duration::from_millis(millis)).map_err(broken)
    }

    /// The oracle, which has heard of all that was written.
    fn oracle(&mut self) -> &mut Oracle {
        self.oracle.written(self.host.machine().programs.pieces.len());
        &mut self.oracle
    }

    /// Calls the agent, which is started if need be. `None` if it failed or crashed.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Agent) -> Result<T, ComponentError>,
    ) -> Result<Option<T>, Violation> {
        let new = || Agent::new(&self.host, self.script, self.settings, &self.counters, &self.network);
        let outcome = self.agent.take().map_or_else(new, Ok).and_then(|agent| call(self.agent.insert(agent)));
        let lost = self.agent.as_ref().map_or(0, |agent| agent.lost_events);
        ensure!(lost == 0, "the channel counts {lost} events as lost on an undamaged disk");
        if std::mem::take(&mut self.network.lock().has_dropped_duplicates) {
            self.tally.note("a request came over the hop again, and was recognised");
        }
        let (troubles, crashed) = {
            let mut machine = self.host.machine();
            (machine.take_troubles(), machine.crashed)
        };
        troubles.iter().for_each(|volume| self.note_trouble(*volume));
        // A write that ends within a sector must be taken back at once, which a second failure can prevent.
        if troubles.contains(&Volume::Output) && self.host.machine().failures_from_half_write > 1 {
            self.forget_writes(true)?;
        }
        if let Err(error) = outcome.as_ref().map_err(ToString::to_string) {
            ensure!(!error.contains("panicked"), "{error}");
            // The sink notices that only at its next write, however much later that is.
            let was_meddled = self.oracle.was_meddled() && error.contains("another program has changed it");
            ensure!(
                self.may_fail || crashed.is_some() || was_meddled,
                "the agent failed although nothing was wrong: {error}"
            );
        }
        match crashed {
            Some(crash) => self.crash(crash).map(|()| None),
            None => Ok(outcome.ok()),
        }
    }

    /// Ends early at a crash, so that the agent is down for the next step.
    fn repeat<T>(
        &mut self,
        times: u8,
        call: impl Fn(&mut Agent) -> Result<T, ComponentError>,
    ) -> Result<(), Violation> {
        for _ in 0..times {
            if self.call(&call)?.is_none() && self.agent.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn note_trouble(&mut self, volume: Volume) {
        self.tally.note(match volume {
            Volume::Logs => "the agent ran while the logs' disk failed",
            Volume::Positions => "the agent ran while the position file's disk failed or was full",
            Volume::Channel => "the agent ran while the channel's disk failed or was full",
            Volume::Output => "the agent ran while the output's disk failed or was full",
            Volume::Collector => "the agent ran while the disk behind the hop failed or was full",
        });
        self.upset();
        self.may_fail = true;
        match volume {
            Volume::Logs => self.oracle.could_not_read(),
            Volume::Channel if self.settings.channel == ChannelKind::UnsyncedFile => self.lose_unsynced(),
            // The journal lies there, and alone knows the files that were in use before a crash.
            Volume::Output if self.settings.channel == ChannelKind::Memory => {
                self.may_leave_files |= self.settings.sink.is_hdfs()
            }
            _ => {}
        }
    }

    fn upset(&mut self) {
        (self.upsets, self.may_be_mid_write) = (self.upsets + 1, true);
        self.oracle().interrupted();
    }

    /// Polls until the source rests. `None` if it failed or crashed.
    fn poll_to_rest(&mut self) -> Result<Option<Polled>, Violation> {
        for _ in 0..MOST_CALLS {
            match self.call(Agent::poll)? {
                Some(Polled::Busy) => {}
                rest => return Ok(rest),
            }
        }
        Err(Violation::new("the source never comes to rest"))
    }

    fn read(&mut self) -> Result<(), Violation> {
        self.host.machine().programs.finish().map_err(broken)?;
        let (upsets, mut rest) = (self.upsets, None);
        // An archive is unpacked in one poll, and recognised in a later one.
        for millis in [0, 1100, 1100] {
            self.wait(millis)?;
            rest = self.poll_to_rest()?;
            if rest.is_none() {
                return Ok(());
            }
        }
        if self.upsets == upsets {
            self.oracle();
            let programs = &self.host.machine().programs;
            self.oracle.looked(
                &programs.pieces,
                &programs.on_disk().map_err(broken)?,
                rest == Some(Polled::Idle),
            );
        }
        Ok(())
    }

    fn crash(&mut self, crash: Crash) -> Result<(), Violation> {
        self.host.machine().crashed = Some(crash);
        let agent = self.agent.take();
        let (was_running, was_recovering) = (agent.is_some(), agent.is_some_and(|agent| agent.is_recovering));
        self.host.machine().crashed = None;
        if crash != Crash::Kill {
            let taken = self.host.machine().cut_power(crash).map_err(broken)?;
            taken.into_iter().for_each(|pieces| self.oracle().shortened_logs(&pieces));
        }
        self.tally.report.crashes += 1;
        self.tally.report.crashes_in_recovery += u64::from(was_recovering);
        self.tally.states.push(self.host.machine().fingerprint());
        self.tally.note(if crash == Crash::Kill { "a kill" } else { "a power cut" });
        if was_running {
            self.upset();
        }
        if self.host.machine().failures_from_half_write > 0 {
            self.forget_writes(true)?;
        }
        match self.settings.channel {
            ChannelKind::Memory if was_running => self.lose_memory()?,
            ChannelKind::UnsyncedFile if crash != Crash::Kill => self.lose_unsynced(),
            _ => {}
        }
        Ok(())
    }

    fn lose_unsynced(&mut self) {
        self.oracle().unqueued();
    }

    fn lose_memory(&mut self) -> Result<(), Violation> {
        self.oracle().unqueued();
        // The hdfs sink has a journal, by which it cuts a torn write off all the same.
        self.forget_writes(!self.settings.sink.is_hdfs() || self.may_fail)
    }

    /// The sink can no longer show that the events of an interrupted write are queued.
    fn forget_writes(&mut self, may_stay_torn: bool) -> Result<(), Violation> {
        if self.may_be_mid_write {
            let passed = self.oracle.passed;
            self.oracle().may_repeat_from(passed);
            if may_stay_torn {
                // It may have been cut off in the cache alone.
                for output in [self.output()?, self.durable_output()?] {
                    self.oracle.may_stay_torn(&output);
                }
                self.may_leave_files = true;
            }
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Violation> {
        if self.agent.is_none() {
            return Ok(());
        }
        let upsets = self.upsets;
        let is_clean = self.call(Agent::stop)?.is_some() && self.upsets == upsets;
        if self.agent.take().is_none() {
            return Ok(());
        }
        // A crash may also come while it is dropped.
        let crashed = self.host.machine().crashed;
        if is_clean && crashed.is_none() {
            self.oracle().stopped();
        } else {
            self.upset();
            if self.settings.channel == ChannelKind::Memory {
                self.lose_memory()?;
            }
        }
        crashed.map_or(Ok(()), |crash| self.crash(crash))
    }

    fn configure(&mut self, settings: Settings) -> Result<(), Violation> {
        let types = |settings: Settings| (settings.channel == ChannelKind::Memory, settings.sink.is_hdfs());
        if types(settings) != types(self.settings) {
            // The old components finish their work first, and their backups are no longer to be used.
            self.settle()?;
            self.backups.clear();
            self.is_adopting = true;
            self.tally.note("the type of the channel or the sink was changed");
        }
        self.stop()?;
        if self.settings.channel == ChannelKind::UnsyncedFile && self.may_be_mid_write {
            self.lose_unsynced();
        }
        self.settings = settings;
        Ok(())
    }

    fn back_up(&mut self, volume: Volume) -> Result<(), Violation> {
        if !self.is_adopting && (volume != Volume::Channel || self.settings.channel != ChannelKind::Memory) {
            let disk = self.host.machine().disk(volume).clone();
            if volume == Volume::Channel && self.settings.channel == ChannelKind::UnsyncedFile {
                // Otherwise a power cut could put the channel behind its backup, which would then skip events.
                disk.sync_all();
            }
            let files = disk.files().into_iter().map(|path| disk.read(&path).map(|bytes| (path, bytes)));
            let files = files.collect::<io::Result<_>>().map_err(broken)?;
            let (passed, may_be_mid_write) = (self.oracle.passed, self.may_be_mid_write);
            self.backups.insert(volume, Backup { files, passed, may_be_mid_write });
        }
        Ok(())
    }

    fn restore(&mut self, volume: Volume) -> Result<(), Violation> {
        let Some(backup) = self.backups.remove(&volume) else { return Ok(()) };
        self.stop()?;
        self.host.machine().replace(volume, &backup.files).map_err(broken)?;
        self.tally.note(match volume {
            Volume::Channel => "the channel was restored",
            _ => "the position file was restored",
        });
        // Beside a file channel, the position file does not count.
        if volume == Volume::Channel || self.settings.channel == ChannelKind::Memory {
            if !self.may_be_mid_write {
                let output = self.lasting_output()?;
                self.oracle();
                self.oracle.delivered(&self.host.machine().programs.pieces, output)?;
            }
            self.oracle().unqueued();
            self.oracle.may_repeat_from(backup.passed);
            self.host.machine().programs.note_rewind(backup.passed);
        }
        if volume == Volume::Channel && self.script.hop.is_some() {
            // One from the channel that is gone would arrive out of order.
            self.network.lock().lose_late_requests();
        } else if volume == Volume::Channel {
            self.forget_writes(true)?;
            if backup.may_be_mid_write {
                self.oracle.may_rewrite();
                self.may_be_mid_write = true;
            }
        }
        self.backups.insert(volume, backup);
        Ok(())
    }

    fn delete_positions(&mut self) -> Result<(), Violation> {
        // Otherwise that asks the source to start afresh.
        if !self.is_adopting && self.settings.channel != ChannelKind::Memory {
            let deleted = self.host.machine().disk(Volume::Positions).damage(POSITION_FILE, Damage::Delete);
            if if_found(deleted).map_err(broken)?.is_some() {
                self.tally.note("the position file was deleted");
            }
        }
        Ok(())
    }

    fn copy_logs(&mut self) -> Result<(), Violation> {
        self.stop()?;
        self.tally.note("the logs were copied to new inodes");
        self.host.machine().programs.copy_all().map_err(broken)
    }

    fn meddle(&mut self) -> Result<(), Violation> {
        let Some(file) = self.output()?.pop().filter(|file| format_of(&file.path).is_none()) else {
            return Ok(());
        };
        self.host.machine().disk(Volume::Output).append(&file.path, FOREIGN_LINE).map_err(broken)?;
        self.tally.note("another program appended to the output");
        self.oracle.meddled();
        self.may_fail = true;
        // A power cut can still undo the commit of the last write.
        self.may_be_mid_write |= self.settings.channel == ChannelKind::UnsyncedFile;
        self.forget_writes(true)
    }

    fn output(&self) -> Result<Vec<OutputFile>, Violation> {
        output::read(self.host.machine().disk(Volume::Output)).map_err(broken)
    }

    /// What any power cut would leave of it. A file may have been cut back in the cache alone.
    fn lasting_output(&self) -> Result<Vec<OutputFile>, Violation> {
        let (mut durable, cached) = (self.durable_output()?, self.output()?);
        for file in &mut durable {
            let len = cached.iter().find(|it| it.created == file.created).map(|it| it.bytes.len());
            file.bytes.truncate(len.unwrap_or(usize::MAX));
        }
        Ok(durable)
    }

    /// What the disk itself holds of it.
    fn durable_output(&self) -> Result<Vec<OutputFile>, Violation> {
        output::read(&self.host.machine().disk(Volume::Output).image(Crash::PowerCutLosingAll, 0))
            .map_err(broken)
    }

    /// Runs the source and the sink until both rest. False if either failed first.
    fn run_to_rest(&mut self) -> Result<bool, Violation> {
        for _ in 0..MOST_CALLS {
            match (self.poll_to_rest()?, self.call(Agent::deliver)?) {
                (Some(Polled::Idle), Some(0)) => return Ok(true),
                (Some(_), Some(_)) => {}
                _ => return Ok(false),
            }
        }
        Err(Violation::new("the flow makes no progress, although the faults have ended"))
    }

    fn settle(&mut self) -> Result<(), Violation> {
        self.host.machine().programs.finish().map_err(broken)?;
        self.host.machine().mend();
        self.host.machine().programs.reopen_logs().map_err(broken)?;
        self.host.machine().coming_crash = None;
        self.network.lock().coming.clear();
        // Together these outlast each of the source's waits, in any order in which it may meet them.
        for seconds in [0, 1, 11, 11, self.script.idle_seconds + 1, 11] {
            self.wait(seconds * 1000)?;
            self.run_to_rest()?;
        }
        self.may_fail = false;
        self.wait(4000)?;
        self.run_to_rest()?;
        self.call(|agent| agent.maintain(false))?;
        if let Some(stall) = self.agent.as_ref().and_then(Agent::stall) {
            return Err(Violation::new(format!(
                "the agent stays unhealthy after the faults have ended: {stall}"
            )));
        }
        self.judge()?;
        (self.may_be_mid_write, self.is_adopting) = (false, false);
        let mut machine = self.host.machine();
        machine.programs.note_all_read();
        machine.failures_from_half_write = 0;
        Ok(())
    }

    fn judge(&mut self) -> Result<(), Violation> {
        self.oracle();
        let (output, machine) = (self.lasting_output()?, self.host.machine());
        let counted_bytes = self.counters.lost_byte_values().iter().map(|(_, bytes)| bytes).sum();
        let on_disk = machine.programs.on_disk().map_err(broken)?;
        let verdict = self.oracle.judge(&machine.programs.pieces, &on_disk, output, counted_bytes)?;
        let findings = [
            (true, "the output was judged"),
            (verdict.lost, "lines had left the logs before they could be read"),
            (verdict.had_to_count, "such lines had to be counted"),
            (verdict.repeated, "lines were repeated, as the harm allowed"),
        ];
        findings.iter().filter(|(is_so, _)| *is_so).for_each(|(_, situation)| self.tally.note(situation));
        Ok(())
    }

    /// What has been delivered must also outlast a stop, a power cut and a start.
    fn end(&mut self) -> Result<(), Violation> {
        self.settle()?;
        self.stop()?;
        for OutputFile { path, bytes, .. } in self.output()?.iter().filter(|_| !self.may_leave_files) {
            let is_finished = !bytes.is_empty() && path.extension() != Some("tmp".as_ref());
            ensure!(is_finished, "{} is left empty or in use", path.display());
        }
        self.crash(Crash::PowerCut)?;
        self.settle()?;
        let takes = ["BatchCompleteCount", "BatchUnderflowCount"].map(|name| self.counters.named(name).get());
        self.tally.report.commits += takes.iter().sum::<u64>();
        Ok(())
    }
}
