//! The commands of `channel-inspect` that change a channel. One that is cut off is run again, and must then have done
//! its work exactly once.

use std::collections::BTreeSet;

use fastrand::Rng;
use memchr::memmem;

use super::run::Run;
use super::stored::stem;
use crate::FileChannel;
use crate::channel::file::Options;
use crate::crashtest::oracle::{Claim, Commit, Milestone};
use crate::crashtest::subject::{self, FOR_A_DAY};
use crate::crashtest::test_value::{LABEL, TestValue};
use crate::crashtest::{Layout, Violation, ensure};
use crate::fs::sim::{Crash, SimDisk};
use crate::fs::{At, Privacy};
use crate::inspect::{DeadLetterHeaders, Error, Filter, Input, Inspector, JsonLines, Tails, Tally};

/// This many segments are checked by several threads, which would meet a fault in no fixed order.
const SEGMENTS_FOR_THREADS: usize = 8;
/// Where dropped and moved events go.
const OUTSIDE: &str = "/outside";

/// A command of `channel-inspect`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// `repair`.
    Repair {
        /// Whether it puts back the events of torn tails.
        tails: bool,
    },
    /// `import` of a file with this many events.
    Import(usize),
    /// `drop` of about every third event.
    Drop,
    /// `move` of those, or of all, to a new channel.
    Move {
        /// Whether it moves all.
        all: bool,
    },
    /// `replay` of all that is retained.
    Replay,
}

impl Tool {
    pub(super) fn random(rng: &mut Rng) -> Self {
        match rng.u8(..6) {
            0 | 1 => Self::Repair { tails: rng.bool() },
            2 => Self::Import(rng.usize(1..40)),
            3 => Self::Drop,
            4 => Self::Move { all: rng.bool() },
            _ => Self::Replay,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Repair { .. } => "repair",
            Self::Import(_) => "import",
            Self::Drop => "drop",
            Self::Move { .. } => "move",
            Self::Replay => "replay",
        }
    }

    fn removes(self, event: &TestValue) -> bool {
        matches!(self, Self::Drop | Self::Move { .. })
            && (self == Self::Move { all: true } || event.is_labelled())
    }
}

/// One use of a tool.
pub(super) struct Job {
    tool: Tool,
    /// The file to import.
    lines: Vec<u8>,
    /// The events that must end up outside the channel, each with whether it may do so twice.
    removed: Vec<(TestValue, bool)>,
}

impl Run<'_> {
    /// Runs the tool until it succeeds. The oracle learns its outcome beforehand, since every crash must end in that.
    pub fn use_tool(&mut self, tool: Tool) -> Result<(), Violation> {
        if tool == Tool::Replay && !self.model.layout.retention.is_on() {
            return Ok(());
        }
        self.auditor.tally.note(&format!("operator: {}", tool.name()));
        if tool == Tool::Replay {
            // On a full disk it is refused, and meanwhile retained events make way.
            self.free_space();
        }
        if self.disk.files().iter().filter(|path| stem(path).is_some()).count() >= SEGMENTS_FOR_THREADS {
            self.expect(None);
        }
        let job = self.prepare(tool)?;
        loop {
            self.note_faults();
            let (disk, layout) = (self.disk.clone(), self.model.layout);
            match self.call_during(Some(&job), || job.run(&disk, layout))? {
                _ if disk.is_halted() => self.crash_as_expected(),
                // A repair leaves parity for later if there is no space for it, and says so.
                Ok(()) if matches!(tool, Tool::Repair { .. }) && self.was_denied_space() => self.expect(None),
                Ok(()) => break,
                Err(_) if self.is_excused() => {
                    self.expect(None);
                    if matches!(tool, Tool::Repair { .. }) {
                        // After a failed sync a cache shows a block as healed, and no repair can see past that.
                        disk.drop_caches();
                    }
                }
                Err(_) if self.model.space_is_short => self.free_space(),
                Err(error) if self.model.allows_retry(&error) => {}
                Err(error) => return Err(Violation::failed(tool.name())(error)),
            }
        }
        let copy = self.auditor.fork(&self.disk);
        copy.set_free_space(1 << 30);
        job.check(&copy, self.model.layout)?;
        if self.disk.files().iter().any(|path| path.starts_with(OUTSIDE)) {
            self.disk.remove_all(OUTSIDE).map_err(Violation::failed("tidying up"))?;
        }
        self.model.oracle.reach(Milestone::Retaining);
        Ok(())
    }

    fn prepare(&mut self, tool: Tool) -> Result<Job, Violation> {
        let mut job = Job { tool, lines: Vec::new(), removed: Vec::new() };
        let mut commit = Commit { number: self.serial(), ..Commit::default() };
        if let Tool::Import(count) = tool {
            commit
                .puts
                .extend((0..count).map(|_| TestValue { serial: self.serial(), len: self.rng.usize(..700) }));
            let mut lines = JsonLines(&mut job.lines);
            (commit.puts.iter().try_for_each(|event| lines.event(0, event.event().view())))
                .map_err(Violation::failed("writing the lines"))?;
        }
        let is_retained = self.model.layout.retention == FOR_A_DAY && !self.model.is_wounded();
        let oracle = &mut self.model.oracle;
        match tool {
            Tool::Repair { tails } => oracle.repair(tails),
            Tool::Replay => {
                if oracle.replay(is_retained) > 0 {
                    self.auditor.tally.note("outcome: retained events replayed");
                }
            }
            _ => {
                for event in Vec::from_iter(oracle.queued().filter(|event| tool.removes(event))) {
                    if oracle.claim(&event) == Claim::Owed {
                        job.removed.push((event, oracle.is_copied(&event)));
                        commit.takes.push(event);
                    } else {
                        oracle.release(event);
                    }
                }
                let number = commit.number;
                oracle.start(commit);
                oracle.acknowledge(0, number);
            }
        }
        Ok(job)
    }
}

impl Job {
    pub const REPAIR: Self =
        Self { tool: Tool::Repair { tails: false }, lines: Vec::new(), removed: Vec::new() };

    #[cfg(feature = "internals")]
    pub const REPLAY: Self = Self { tool: Tool::Replay, lines: Vec::new(), removed: Vec::new() };

    pub fn run(&self, disk: &SimDisk, layout: Layout) -> Result<(), Error> {
        let channel = inspector(layout.options(disk))?;
        let labelled = Filter { headers: vec![(LABEL.into(), None)], ..Filter::default() };
        match self.tool {
            Tool::Repair { tails } => {
                channel.repair(if tails { Tails::PutBack } else { Tails::Leave }).map(drop)
            }
            Tool::Import(_) => match channel.import(Input::File { bytes: &self.lines, again: false }) {
                Err(Error::AlreadyImported) => Ok(()),
                outcome => outcome.map(drop),
            },
            Tool::Drop => {
                disk.fs().create_dirs(OUTSIDE.as_ref(), Privacy::Owner).at("create", OUTSIDE.as_ref())?;
                let attempt = disk.files().iter().filter(|path| path.starts_with(OUTSIDE)).count();
                channel.drop_events(&labelled, format!("{OUTSIDE}/{attempt}.jsonl").as_ref()).map(drop)
            }
            Tool::Move { all } => {
                let (filter, to) =
                    (if all { Filter::default() } else { labelled }, destination(disk, layout));
                channel.move_events(&filter, &inspector(to)?.creating(), DeadLetterHeaders::Keep).map(drop)
            }
            Tool::Replay => channel.replay(&Filter::default(), &Tally::default()).map(drop),
        }
    }

    /// Checks what it has done apart from the queue, which the oracle judges.
    pub fn check(&self, disk: &SimDisk, layout: Layout) -> Result<(), Violation> {
        match self.tool {
            Tool::Repair { .. } => {
                let verdict = inspector(layout.options(disk)).and_then(|channel| channel.uncached().verify());
                let findings = verdict.map_err(Violation::failed("verifying"))?.findings;
                ensure!(findings.is_empty(), "after a repair, verify finds {findings:?}");
            }
            Tool::Drop => {
                // A saved event must outlast a power cut.
                let disk = disk.image(Crash::PowerCutLosingAll, 0);
                let files = disk.files().into_iter().filter(|path| path.starts_with(OUTSIDE));
                let saved = Vec::from_iter(files.flat_map(|path| disk.read(path).unwrap_or_default()));
                for (event, _) in &self.removed {
                    let label = format!("\"{LABEL}\":\"{}\"", event.serial);
                    ensure!(
                        memmem::find(&saved, label.as_bytes()).is_some(),
                        "{event:?} was dropped, and not saved"
                    );
                }
            }
            Tool::Move { .. } => {
                let channel = FileChannel::open_with(destination(disk, layout));
                let found =
                    subject::drain(&channel.map_err(Violation::failed("opening the destination"))?)?.events;
                for (event, may_repeat) in &self.removed {
                    let count = found.iter().filter(|found| found.event == *event).count();
                    ensure!(
                        count == 1 || count > 1 && *may_repeat,
                        "{event:?} was moved, and arrived {count} times"
                    );
                }
                let strangers =
                    BTreeSet::from_iter(found.iter().map(|it| it.event).filter(|it| !self.tool.removes(it)));
                ensure!(strangers.is_empty(), "{strangers:?} were moved, and not chosen");
            }
            Tool::Import(_) | Tool::Replay => {}
        }
        Ok(())
    }
}

fn inspector(options: Options) -> Result<Inspector, Error> {
    let encrypts = options.keys.active().is_some();
    Inspector::new(options)
        .map(|inspector| if encrypts { inspector } else { inspector.accepting_plaintext() })
}

fn destination(disk: &SimDisk, layout: Layout) -> Options {
    let Options { checkpoint_dir, data_dirs, .. } = Options::new(OUTSIDE);
    Options { checkpoint_dir, data_dirs, backup_checkpoint_dir: None, ..layout.options(disk) }
}
