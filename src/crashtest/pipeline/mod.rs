//! A crash test for any command that ships lines from files to files.
//!
//! [`Pipeline::test`] feeds numbered lines to the command, kills it at random and starts it again. After a last,
//! undisturbed run it compares the output with what it fed. It needs Linux.

mod feed;
mod folder;
mod group;
mod judge;
mod lines;
mod output;
mod run;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

pub use judge::{Example, Faults, Gap, Tally};
pub use lines::LINE_BYTES;

use super::Plan;
use super::real::SetupError;
use folder::Folder;

/// The command under test, and how to treat it.
///
/// In the command and its configuration files, `{input}`, `{output}` and `{state}` stand for three folders inside the
/// test's own, which is `{dir}` and the working directory. `{config}` is the copy of the first configuration file.
/// The environment has the same paths as `CRASHTEST_INPUT` and so on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pipeline {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<OsString>,
    /// What the output is judged by.
    pub promises: Vec<Promise>,
    /// Files to copy to `{dir}/config`, with the paths filled in.
    pub configs: Vec<PathBuf>,
    /// How lines reach the command.
    pub feed: Feed,
    /// How many lines are fed in a second, whether the command is running or not.
    pub lines_per_second: u32,
    /// How many lines a spool file has, or a log before it is rotated.
    pub file_lines: u32,
    /// The length of the longest line. It is brought into the range [`LINE_BYTES`].
    pub line_bytes: u32,
    /// Whether the command may put text around a line, such as a timestamp or JSON.
    pub wrapped: bool,
    /// Names or paths of output files and folders that do not count. A `*` stands for any text.
    pub ignore: Vec<String>,
    /// The order in which output files are read.
    pub file_order: FileOrder,
    /// The longest that the command works between its first new line and its kill.
    pub uptime: Duration,
    /// How long it may take from a start to its first new line.
    pub startup: Duration,
    /// How long the last run may go without progress.
    pub patience: Duration,
    /// Whether the folder is kept although the promises were.
    pub keep: bool,
}

/// What a pipeline claims to do through crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Promise {
    /// No line is lost.
    AtLeastOnce,
    /// No line is lost, repeated or torn.
    ExactlyOnce,
    /// No line first arrives after a later one.
    InOrder,
    /// No line is torn.
    WholeLines,
}

impl Promise {
    fn holds(self, tally: &Tally) -> bool {
        match self {
            Self::AtLeastOnce => tally.lost.count == 0,
            Self::ExactlyOnce => tally.lost.count + tally.repeated.count + tally.torn.count == 0,
            Self::InOrder => tally.reordered.count == 0,
            Self::WholeLines => tally.torn.count == 0,
        }
    }
}

/// How lines reach the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Feed {
    /// They are appended to {input}/app.log.
    Log,
    /// The same, and a full log is renamed to app.log.1, the next to app.log.2, and so on.
    Rotate,
    /// The same, but a full log is copied to that name and then emptied.
    CopyTruncate,
    /// Finished files, named 0000000001.log and so on, are moved into {input}.
    Spool,
}

impl Feed {
    /// Whether it rotates a log.
    pub fn rotates(self) -> bool {
        matches!(self, Self::Rotate | Self::CopyTruncate)
    }
}

/// The order of the output's files, on which the order of its lines depends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum FileOrder {
    /// By path, with numbers compared by value.
    Name,
    /// By the time of the last change.
    Modified,
}

/// Why the command was given up on, or the test could not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Trouble {
    /// It exited before it was ever killed.
    #[error("the command ended by itself ({0}); it must start without an error, and stay in the foreground")]
    Exited(std::process::ExitStatus),
    /// No line ever arrived whole.
    #[error("the command delivered no line in {0:?}, so it was never killed at work")]
    NothingDelivered(Duration),
    /// The plan ended before the first kill.
    #[error("the test ended before the first kill; give it more time")]
    NeverKilled,
    /// The command did not come back from this kill, and no promise forbids the loss.
    #[error("the command never recovered from kill {0}, so nothing that it does after a crash was judged")]
    NeverRecovered(u64),
    /// The feed was to rotate the log, and never did.
    #[error("the test ended before the log was first rotated; give it more time, or fewer lines in a file")]
    NeverRotated,
    /// These processes, each given by its id and name, are out of the kills' reach.
    #[error(
        "process {} left the command's process group and outlived the kill; end what is left yourself, and run \
         the command without what detaches it",
        .0.join(" and process ")
    )]
    Escaped(Vec<String>),
    /// A process is stuck in the kernel, or is another user's.
    #[error("process {0} did not end when it was killed; see whether it is stuck, or another user's")]
    Unkillable(i32),
    /// The output is too large to be made of what was fed.
    #[error(
        "the output has more than {0} {1}, far more than what was fed; see what the command writes there"
    )]
    Flood(u64, &'static str),
}

/// What a test did and found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// How often the command was killed.
    pub crashes: u64,
    /// The kills that came after it had delivered a new line since its start.
    pub crashes_at_work: u64,
    /// How often it ended by itself after a kill, and was started again.
    pub exits: u64,
    /// Whether the kills ended early, because after one the command delivered nothing new.
    pub stalled: bool,
    /// How often the log was rotated.
    pub rotations: u64,
    /// How many lines were fed.
    pub fed: u64,
    /// What the output held. There is none if the test was stopped, or the output could not be judged.
    pub output: Option<Tally>,
    /// The promises that were broken.
    pub broken: Vec<Promise>,
    /// Why the test proves nothing, if so.
    #[serde(serialize_with = "as_text")]
    pub inconclusive: Option<Trouble>,
    /// The test's folder, if it was kept.
    #[serde(serialize_with = "path_as_text")]
    pub kept: Option<PathBuf>,
    /// The last lines that the command printed, if it ended by itself or stopped delivering.
    pub last_words: Vec<String>,
}

fn as_text<S: serde::Serializer>(value: &Option<impl ToString>, to: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(to)
}

fn path_as_text<S: serde::Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    as_text(&path.as_deref().map(Path::display), to)
}

impl Pipeline {
    /// The defaults of `channel-crashtest pipeline`.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>, promises: &[Promise]) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            promises: promises.to_vec(),
            configs: Vec::new(),
            feed: Feed::Log,
            lines_per_second: 10_000,
            file_lines: 10_000,
            line_bytes: 200,
            wrapped: false,
            ignore: Vec::new(),
            file_order: FileOrder::Name,
            uptime: Duration::from_secs(2),
            startup: Duration::from_secs(60),
            patience: Duration::from_secs(30),
            keep: false,
        }
    }

    /// Runs the test in a new folder inside `dir`. The folder is kept if a promise is broken or nothing is proved.
    pub fn test(&self, dir: &Path, plan: &Plan) -> Result<Outcome, SetupError> {
        let folder = Folder::create(dir, &self.configs)?;
        let mut outcome = run::run(self, &folder, plan)?;
        if let Some(tally) = outcome.output.as_ref().filter(|_| outcome.inconclusive.is_none()) {
            outcome.broken = self.promises.iter().copied().filter(|promise| !promise.holds(tally)).collect();
        }
        if outcome.output.is_some() && outcome.inconclusive.is_none() && outcome.broken.is_empty() {
            outcome.inconclusive = self.untested(&outcome);
        }
        if outcome.inconclusive.is_some() || outcome.stalled || outcome.exits > 0 {
            outcome.last_words = folder.last_words()?;
        }
        let keep = self.keep || !outcome.broken.is_empty() || outcome.inconclusive.is_some();
        outcome.kept = folder.finish(keep)?;
        Ok(outcome)
    }

    /// What a test without a violation has failed to try.
    fn untested(&self, outcome: &Outcome) -> Option<Trouble> {
        if outcome.stalled {
            return Some(Trouble::NeverRecovered(outcome.crashes));
        }
        (self.feed.rotates() && outcome.rotations == 0).then_some(Trouble::NeverRotated)
    }
}

/// What ends a test before its verdict.
#[derive(Debug)]
enum Halt {
    Interrupted,
    Trouble(Trouble),
    Setup(SetupError),
}

impl From<Trouble> for Halt {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

impl From<crate::fs::FileError> for Halt {
    fn from(error: crate::fs::FileError) -> Self {
        Self::Setup(error.into())
    }
}
