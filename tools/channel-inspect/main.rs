//! `channel-inspect`: sees into, repairs and moves channel directories.

mod args;
mod keys;
mod map;
mod report;
mod rows;
mod target;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use args::{Cli, Command, Reading};
use clap::{CommandFactory, Parser};
use indicatif::ProgressBar;
use logchute::channel::file::{DecryptError, OpenError};
use logchute::fs::At;
use logchute::inspect::{
    DeadLetterHeaders, Error, Finding, Imported, Input, Inspector, JsonLines, Tails, Tally,
};
use logchute::internals::cli::{self, Unit};
use serde::Serialize;
use target::{KeyUse, Named};

type Failure = Box<dyn std::error::Error>;

/// How a command that could run came out.
enum Outcome {
    Clean,
    Damaged,
}

impl Outcome {
    fn of(findings: &[Finding]) -> Self {
        if findings.is_empty() { Self::Clean } else { Self::Damaged }
    }
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let streams = matches!(command, Command::Dump(_) | Command::Export(_));
    // The bar would be drawn among the rows.
    let hidden = streams && io::stdout().is_terminal();
    let bar = if hidden { ProgressBar::hidden() } else { cli::progress_bar("reading", Unit::Bytes, Some(0)) };
    let outcome = Session { json, bar: bar.clone() }.run(command);
    bar.finish_and_clear();
    match outcome {
        Ok(Outcome::Clean) => ExitCode::SUCCESS,
        Ok(Outcome::Damaged) => ExitCode::from(1),
        Err(error) => match error.downcast_ref() {
            Some(Error::Output(cause)) if cause.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            cause => {
                cli::print_error(format_args!("channel-inspect: {error}{}", cause.map_or("", flag_advice)));
                ExitCode::from(2)
            }
        },
    }
}

/// The end of an error's message, which the library leaves out since it knows no flags.
fn flag_advice(error: &Error) -> &'static str {
    match error {
        Error::NoChannel(_) => ", or use --data-dir",
        Error::NoFlumeFiles(_) => "; leave out --flume",
        Error::NotCreated(_) => ", or add --create",
        Error::AlreadyImported => "; add --again to queue its events a second time",
        Error::TooScattered(_) | Error::NoRoomToScatter => " with --seq",
        Error::OnlyHealed { cause, .. } => flag_advice(cause),
        Error::Open(OpenError::Decrypt { cause: DecryptError::MissingKey { .. }, .. })
        | Error::Flume(logchute::flume::Error::Encrypted(_)) => ", with --key-store or -f",
        Error::NoRoomToReplay { .. } => ". Without --apply, `replay` prints the options for that export",
        Error::NoActiveKey => " with --active-key",
        Error::WouldDecrypt(_) => ", or add --in-clear",
        Error::NoKeyLeft(_) => " with --key-store or -f, or add --in-clear",
        Error::SavedInClear(_) => " with --save",
        _ => "",
    }
}

struct Session {
    json: bool,
    bar: ProgressBar,
}

/// The result of a command that acts only with `--apply`.
#[derive(Serialize)]
struct Planned<'a, T> {
    applied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    saved_in: Option<String>,
    #[serde(flatten)]
    result: &'a T,
}

impl Session {
    fn run(&self, command: Command) -> Result<Outcome, Failure> {
        match command {
            Command::Stat(reading) => {
                let stat = self.reader(&reading, KeyUse::Optional)?.stat()?;
                self.print(&stat, report::stat(&stat))?;
                Ok(Outcome::of(&stat.findings))
            }
            Command::Verify(reading) => {
                let verdict = self.reader(&reading, KeyUse::Optional)?.verify()?;
                self.print(&verdict, report::verdict(&verdict))?;
                Ok(Outcome::of(&verdict.findings))
            }
            Command::Dump(args) => self.dump(args),
            Command::Export(args) => self.export(args),
            Command::Repair(args) => self.repair(&args),
            Command::Replay(args) => self.replay(args),
            Command::Import(args) => self.import(&args),
            Command::Drop(args) => self.drop_events(args),
            Command::Move(args) => self.move_events(args),
            Command::Manuals(manuals) => Ok(manuals.write(Cli::command()).map(|()| Outcome::Clean)?),
        }
    }

    fn dump(&self, args::Dump { types, hex, reading, choice }: args::Dump) -> Result<Outcome, Failure> {
        let (mut out, mut table) = (JsonLines(buffered_stdout()), rows::Table::new(hex));
        let damage = self.reader(&reading, KeyUse::Needed)?.dump(&types, &choice.filter(), |row| {
            if self.json { out.value(&rows::with_hex(row, hex)) } else { table.write(&mut out.0, row) }
        })?;
        out.0.flush().map_err(Error::Output)?;
        if damage == 0 {
            return Ok(Outcome::Clean);
        }
        self.warn("the log is damaged; `channel-inspect verify` tells more");
        Ok(Outcome::Damaged)
    }

    fn export(
        &self,
        args::Export { from, bodies, reading, choice }: args::Export,
    ) -> Result<Outcome, Failure> {
        let (mut out, on_terminal) = (JsonLines(buffered_stdout()), io::stdout().is_terminal());
        let exported = self.reader(&reading, KeyUse::Needed)?.export(
            from,
            &choice.filter(),
            |seq, event| match bodies {
                true if on_terminal => writeln!(out.0, "{}", cli::escape(event.body)),
                true => out.0.write_all(event.body).and_then(|()| out.0.write_all(b"\n")),
                false => out.event(seq, event),
            },
        )?;
        out.0.flush().map_err(Error::Output)?;
        exported.findings.iter().for_each(|finding| self.warn(&finding.message));
        if exported.beside_flume {
            self.warn("Flume's files are here too, and were not read; --flume reads them");
        }
        if exported.retention_is_off {
            self.warn("retention is off, so these are only the delivered events that are still in the log");
        }
        Ok(Outcome::of(&exported.findings))
    }

    fn repair(&self, args: &args::Repair) -> Result<Outcome, Failure> {
        let inspector = self.inspector(args.target.to_change(KeyUse::Optional)?, false)?;
        let inspector = if args.in_clear { inspector.accepting_plaintext() } else { inspector };
        let inspector = args.give_up_key.iter().fold(inspector, |it, name| it.giving_up_key(name));
        let tails = if args.skip_tails { Tails::Leave } else { Tails::PutBack };
        let result = &if args.apply { inspector.repair(tails) } else { inspector.plan_repair(tails) }?;
        self.print(
            &Planned { applied: args.apply, saved_in: None, result },
            report::repair(result, args.apply),
        )?;
        Ok(if args.apply { Outcome::Clean } else { Outcome::of(&result.findings) })
    }

    fn replay(&self, args::Replay { apply, target, choice }: args::Replay) -> Result<Outcome, Failure> {
        let (inspector, filter) =
            (self.inspector(target.to_change(KeyUse::Needed)?, false)?, choice.filter());
        let result = &match apply {
            true => inspector.replay(&filter, &*self.report_at_signal("replay")?),
            false => inspector.plan_replay(&filter),
        }?;
        self.print(&Planned { applied: apply, saved_in: None, result }, report::replayed(result, apply))?;
        Ok(Outcome::of(&result.findings))
    }

    fn import(&self, args: &args::Import) -> Result<Outcome, Failure> {
        let inspector = self.inspector(args.target.to_change(KeyUse::Needed)?, args.create)?;
        let tally = self.report_at_signal("import")?;
        let imported = match args.input.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => import_file(&inspector, path, args.again, &tally)?,
            None => inspector.import_tallied(Input::Stream(&mut io::stdin().lock()), &tally)?,
        };
        self.print(&imported, report::imported(&imported))?;
        Ok(Outcome::Clean)
    }

    /// An import may be waiting for input, so a signal ends the process from another thread, between two commits.
    fn report_at_signal(&self, command: &'static str) -> io::Result<Arc<Tally>> {
        use signal_hook::consts::{SIGINT, SIGTERM};

        let (mut signals, bar) = (signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?, self.bar.clone());
        let tally = Arc::new(Tally::default());
        let shared = Arc::clone(&tally);
        let report = move || {
            signals.forever().next();
            shared.hold(|progress| {
                bar.finish_and_clear();
                cli::print_error(format_args!(
                    "channel-inspect: a signal stopped the {command} after {progress}"
                ));
                std::process::exit(2)
            })
        };
        std::thread::Builder::new().spawn(report).map(|_| tally)
    }

    fn drop_events(&self, args: args::Drop) -> Result<Outcome, Failure> {
        let (named, filter) = (args.target.to_change(KeyUse::Needed)?, args.choice.filter());
        let name = format!("dropped-{}.jsonl", jiff::Timestamp::now().as_millisecond());
        let save = args.save.unwrap_or_else(|| named.options.data_dirs[0].join(name));
        let inspector = self.inspector(named, false)?;
        let result = &if args.apply {
            inspector.drop_events(&filter, &save)
        } else {
            inspector.plan_drop(&filter, &save)
        }?;
        let place = save.display().to_string();
        let text = report::selection(result, args.apply, ["drop", "Dropped"], &format!("saved in {place}"));
        let saved_in = (args.apply && result.events > 0).then_some(place);
        self.print(&Planned { applied: args.apply, saved_in, result }, text)?;
        Ok(Outcome::Clean)
    }

    fn move_events(&self, args: args::Move) -> Result<Outcome, Failure> {
        let ([from, to], filter) =
            (args.target.to_move(&args.destination, &args.destination_keys)?, args.choice.filter());
        let place = format!("to the channel in {}", to.options.data_dirs[0].display());
        let (from, to) = (self.inspector(from, false)?, self.inspector(to, args.create)?);
        let to = if args.in_clear { to.accepting_plaintext() } else { to };
        let headers = if args.keep_reasons { DeadLetterHeaders::Keep } else { DeadLetterHeaders::Remove };
        let result =
            &if args.apply { from.move_events(&filter, &to, headers) } else { from.plan_move(&filter, &to) }?;
        let text = report::selection(result, args.apply, ["move", "Moved"], &place);
        self.print(&Planned { applied: args.apply, saved_in: None, result }, text)?;
        Ok(Outcome::Clean)
    }

    fn reader(&self, reading: &Reading, key_use: KeyUse) -> Result<Inspector, Failure> {
        let inspector = self.inspector(reading.target.to_read(key_use)?, false)?;
        let inspector = if reading.flume { inspector.only_flume() } else { inspector };
        Ok(if reading.uncached { inspector.uncached() } else { inspector })
    }

    fn inspector(&self, Named { options, keys }: Named, create: bool) -> Result<Inspector, Error> {
        let bar = self.bar.clone();
        let inspector = Inspector::new(options)?.with_progress(move |done, total| {
            bar.set_length(total.max(done));
            bar.set_position(done);
        });
        let inspector = keys.iter().fold(inspector, Inspector::with_keys);
        Ok(if create { inspector.creating() } else { inspector })
    }

    /// A closed pipe is no error here, so that a verdict keeps its exit code.
    fn print(&self, value: &impl Serialize, lines: Vec<String>) -> Result<(), Error> {
        self.bar.finish_and_clear();
        let mut out = JsonLines(buffered_stdout());
        let written = match self.json {
            true => out.value(value),
            false => lines.iter().try_for_each(|line| writeln!(out.0, "{line}")),
        };
        cli::unless_pipe_closed(written.and_then(|()| out.0.flush())).map_err(Error::Output)
    }

    fn warn(&self, message: &str) {
        self.bar.finish_and_clear();
        cli::print_error(format_args!("channel-inspect: {message}"));
    }
}

fn buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

fn import_file(inspector: &Inspector, path: &Path, again: bool, tally: &Tally) -> Result<Imported, Failure> {
    let mut file = File::open(path).at("open", path)?;
    let metadata = file.metadata().at("examine", path)?;
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(inspector.import_tallied(Input::Stream(&mut file), tally)?);
    }
    // SAFETY: the input is not meant to change while it is imported. Its bytes are copied out before they
    // are parsed, and a SIGBUS from a cut file or a bad disk is a crash like any other, which an import survives.
    #[allow(unsafe_code)]
    let bytes = unsafe { memmap2::Mmap::map(&file) }.at("map", path)?;
    Ok(inspector.import_tallied(Input::File { bytes: &bytes, again }, tally)?)
}
