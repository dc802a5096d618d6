//! The `exec` source.

mod output;
mod process;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use self::output::Output;
use self::process::Process;
use crate::api::{
    ChannelError, ComponentError, Environment, Guarantee, Intake, PollableSource, Source, Status,
};
use crate::config::{ConfigError, Context, Millis, SourceType, Words};
use crate::source::reading::{Charset, DecodeErrorPolicy, Framer, LineFormat, Multiline};

const DEFAULT_BATCH_EVENTS: usize = 10_000;
/// The longest that one poll waits for output, and so the most by which a framer's deadline is missed.
const POLL: Duration = Duration::from_millis(100);
/// How long a command has, after SIGTERM, to write its last lines.
const GRACE: Duration = Duration::from_secs(2);
/// How many reads it gets in that time, which bounds the memory that they take.
const GRACE_READS: usize = 256;
/// Enough to empty a pipe of 1 MiB, the most that an ordinary user can make of one.
const LAST_READS: usize = 32;
/// A silent run that has lasted this long has got past what made the one before it fail.
const RECOVERY_TIME: Duration = Duration::from_secs(5);
const STALL: &str = "command";

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "exec",
    aliases: &["org.apache.flume.source.ExecSource"],
    summary: "Runs a command, and makes an event of each line that it prints.",
    keys: &[Settings::KEYS, Multiline::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The command. Without `shell` it is split at white space, and quotes mean nothing.
        "command" command: String;
        /// A shell to run the command with, such as `/bin/sh -c`.
        "shell" shell: Option<Words>;
        /// Whether to run the command again when it ends.
        "restart" restart: bool = "false";
        /// Milliseconds to wait before that.
        "restartThrottle" restart_throttle: Millis = "10000";
        /// Whether to log what the command writes to its standard error.
        "logStdErr" log_errors: bool = "false";
        /// The most lines in one transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// Milliseconds that a line waits for its batch to fill.
        "batchTimeout" batch_timeout: Millis = "0";
        /// The character set of the output. The bodies stay in it.
        "charset" charset: Charset = "UTF-8";
    }
}

struct ExecSource {
    settings: Settings,
    /// The program, then its arguments. Only the program is ever logged, since the rest may hold passwords.
    words: Vec<String>,
    state: State,
    output: Output,
    /// The last poll failed for its channel's sake, so the runner's next `stop` is only a pause.
    is_interrupted: bool,
}

enum State {
    Due(Instant),
    /// With when it was run.
    Running(Process, Instant),
    /// It will not be run again.
    Ended(ExitStatus),
}

fn build(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let (settings, framer) = (Settings::read(context)?, Framer::plain(Multiline::read(context)?));
    let words: Vec<String> = match &settings.shell {
        Some(Words(shell)) => shell.iter().chain([&settings.command]).cloned().collect(),
        None => settings.command.split_whitespace().map(str::to_owned).collect(),
    };
    if settings.shell.is_none() && settings.command.contains(['|', '*', '>', '\'', '"', '`', ';']) {
        context.warn("command", "has characters that only a shell understands; set `shell = /bin/sh -c`");
    }
    // In every other character set a line feed is that one byte, so the lines need no decoding.
    let format = if settings.charset.name().starts_with("UTF-16") {
        let on_error = Some(DecodeErrorPolicy::Replace);
        LineFormat { input: settings.charset, output: settings.charset, on_error, max_chars: None }
    } else {
        LineFormat::default()
    };
    let (state, output) = (State::Due(Instant::now()), Output::new(env.clone(), framer, format));
    Ok(Source::Pollable(Box::new(ExecSource { settings, words, state, output, is_interrupted: false })))
}

impl ExecSource {
    fn max_events(&self, intake: &dyn Intake) -> usize {
        self.batch_size().unwrap_or(DEFAULT_BATCH_EVENTS).min(intake.batch_limit())
    }

    /// Runs the command if that is due. Fails for good once it has failed and is not to be restarted,
    /// so that the agent does not look healthy.
    fn supervise(&mut self) -> Result<Status, ComponentError> {
        let program = &self.words[0];
        match self.state {
            State::Running(..) => Ok(Status::Ready),
            State::Due(due) if due > Instant::now() => Ok(Status::Idle(due - Instant::now())),
            State::Due(_) => {
                let process = Process::spawn(program, &self.words[1..], self.settings.log_errors);
                let fail = |cause| ComponentError::setup(format!("cannot run `{program}`: {cause}"));
                self.state = State::Running(process.map_err(fail)?, Instant::now());
                self.output.begin_run();
                Ok(Status::Ready)
            }
            State::Ended(status) if status.success() => Ok(Status::Idle(Duration::from_secs(3600))),
            State::Ended(status) => Err(ComponentError::outage(format!(
                "`{program}` ended with {status}; `logStdErr` shows why, and `restart` runs it again"
            ))),
        }
    }

    /// Reads until a batch is due, and says whether one is.
    fn read(&mut self, max_events: usize) -> io::Result<bool> {
        let until = Instant::now() + POLL;
        while !self.output.gather(max_events) {
            let State::Running(process, _) = &mut self.state else { return Ok(true) };
            let due = self.output.waiting_since.map(|since| since + self.settings.batch_timeout.0);
            let wait = due.unwrap_or(until).min(until).saturating_duration_since(Instant::now());
            if let Some(status) = process.ended()? {
                // Its last words may still be in the pipe for errors.
                self.output.read(process, Duration::ZERO)?;
                self.note_end(status);
            } else if !self.output.read(process, wait)? || Instant::now() >= until {
                return Ok(self.output.gather(max_events) || due.is_some_and(|due| due <= Instant::now()));
            }
        }
        Ok(true)
    }

    fn note_end(&mut self, status: ExitStatus) {
        let level = match (status.success(), self.settings.restart) {
            (true, true) => log::Level::Debug,
            (true, false) => log::Level::Info,
            (false, _) => log::Level::Warn,
        };
        log::log!(level, "source {}: `{}` ended with {status}", self.output.environment.name, self.words[0]);
        if status.success() || self.output.has_printed() {
            self.output.environment.stalls.clear(STALL);
        } else if self.settings.restart {
            let what = format!("`{}` ends with {status} and prints nothing", self.words[0]);
            self.output.environment.stalls.report(STALL, format!("{what}; `logStdErr` shows why"));
        }
        let again = Instant::now() + self.settings.restart_throttle.0;
        self.state = if self.settings.restart { State::Due(again) } else { State::Ended(status) };
    }

    /// Ends the command if it runs, and gathers all that it has printed.
    fn end_command(&mut self) -> io::Result<()> {
        let mut read = Ok(());
        match std::mem::replace(&mut self.state, State::Due(Instant::now())) {
            State::Running(process, _) => read = self.read_last_lines(process),
            other => self.state = other,
        }
        self.output.gather_all();
        read
    }

    fn read_last_lines(&mut self, mut process: Process) -> io::Result<()> {
        process.group.signal(Signal::TERM);
        let (until, mut reads) = (Instant::now() + GRACE, 0);
        while process.ended()?.is_none() && reads < GRACE_READS && Instant::now() < until {
            reads += usize::from(self.output.read(&mut process, POLL / 10)?);
        }
        process.group.signal(Signal::KILL);
        for _ in 0..LAST_READS {
            if process.ended()?.is_some() || !self.output.read(&mut process, POLL)? {
                break;
            }
        }
        Ok(())
    }

    fn read_failed(&self, cause: &io::Error) -> ComponentError {
        ComponentError::outage(format!("cannot read the output of `{}`: {cause}", self.words[0]))
    }
}

impl PollableSource for ExecSource {
    fn start(&mut self, _: &dyn Intake) -> Result<(), ComponentError> {
        self.supervise().map(drop)
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let max_events = self.max_events(intake);
        if self.read(max_events).map_err(|cause| self.read_failed(&cause))? {
            let delivered = self.output.deliver(intake, max_events);
            self.is_interrupted = matches!(&delivered, Err(error) if !matches!(error, ChannelError::Full(_)));
            delivered?;
        }
        let has_lasted = matches!(self.state, State::Running(_, since) if since.elapsed() >= RECOVERY_TIME);
        if self.output.has_printed() || has_lasted {
            self.output.environment.stalls.clear(STALL);
        }
        self.output.gather(max_events);
        if self.output.waiting_since.is_some() { Ok(Status::Ready) } else { self.supervise() }
    }

    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        // While its channel is away, the command waits on its pipe: another run would repeat or miss lines.
        if std::mem::take(&mut self.is_interrupted) {
            return Ok(());
        }
        intake.cursors()?;
        let read = self.end_command();
        self.output.deliver(intake, self.max_events(intake))?;
        read.map_err(|cause| self.read_failed(&cause))
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn refresh(&mut self) -> Result<(), ComponentError> {
        if let State::Ended(_) = self.state {
            self.state = State::Due(Instant::now());
        }
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::CanLose(
            "what the command prints cannot be read again after a crash; for files, use taildir",
        )
    }

    fn batch_size(&self) -> Option<usize> {
        self.settings.batch_size.map(NonZeroUsize::get)
    }
}

impl Drop for ExecSource {
    /// A command that was waiting for its channel ends here, and [`Output`] counts its lines.
    fn drop(&mut self) {
        if let Err(cause) = self.end_command() {
            log::error!("source {}: {}", self.output.environment.name, self.read_failed(&cause));
        }
    }
}
