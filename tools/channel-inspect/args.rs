//! The command line.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, Parser, Subcommand};
use logchute::inspect::{Filter, Numbers, Origin, RecordType};
use logchute::internals::cli::Manuals;
use regex::bytes::Regex;

use crate::keys::DestinationKeys;
use crate::target::{Destination, Target};

/// Sees into, repairs and moves a logchute file channel, and reads Flume's.
#[derive(Parser)]
#[command(
    name = "channel-inspect",
    version,
    after_help = "Exit status: 0 clean, 1 damage found, 2 could not run."
)]
pub struct Cli {
    /// Prints JSON, one value a line.
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Shows what is queued, the cursors, past losses and a map of the segments.
    Stat(Reading),
    /// Lists every record.
    Dump(Dump),
    /// Checks every checksum, and tells damage that can be healed from lost events.
    Verify(Reading),
    /// Prints the queued events in order, as JSON Lines.
    Export(Export),
    /// Heals bad blocks, puts back what can be salvaged, and records other damage as history.
    Repair(Repair),
    /// Queues delivered events again, as far as the channel has retained them.
    Replay(Replay),
    /// Puts events from JSON Lines at the end of the queue.
    Import(Import),
    /// Saves events to a file, and removes them from the queue.
    Drop(Drop),
    /// Moves events to another channel, such as dead letters back to where they came from.
    Move(Move),
    #[command(hide = true)]
    Manuals(Manuals),
}

#[derive(Args)]
pub struct Reading {
    /// Reads Flume's files, where a takeover has left both kinds.
    #[arg(long)]
    pub flume: bool,
    /// Reads segments from the disk, and not from the page cache.
    #[arg(long)]
    pub uncached: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Dump {
    /// Only records of these types.
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub types: Vec<RecordType>,
    /// Shows each body in hex too.
    #[arg(long)]
    pub hex: bool,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Export {
    /// Which events.
    #[arg(long, value_name = "WHERE", default_value = "queue")]
    pub from: Origin,
    /// Prints each body and a line feed, and nothing else.
    #[arg(long, conflicts_with = "json")]
    pub bodies: bool,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Repair {
    /// Does it. Without this, the plan is printed and nothing changes.
    #[arg(long)]
    pub apply: bool,
    /// Leaves the events in torn tails where they are.
    #[arg(long)]
    pub skip_tails: bool,
    /// Goes on without a key that is lost, and counts its queued events as lost. It may be repeated.
    #[arg(long, value_name = "NAME")]
    pub give_up_key: Vec<String>,
    /// Lets the channel store in the clear the events of encrypted strays, or new ones once its key is given up.
    #[arg(long)]
    pub in_clear: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Replay {
    /// Does it. Without this, the plan is printed and nothing changes.
    #[arg(long)]
    pub apply: bool,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Import {
    /// The file to read, in place of standard input. It is checked first, and a cut-off import of it resumes.
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Imports the file even though the last import did.
    #[arg(long, requires = "input")]
    pub again: bool,
    /// Creates the channel if there is none.
    #[arg(long)]
    pub create: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Drop {
    /// Does it. Without this, the plan is printed and nothing changes.
    #[arg(long)]
    pub apply: bool,
    /// Drops every queued event.
    #[arg(long, conflicts_with = "Choice", required_unless_present = "Choice")]
    pub all: bool,
    /// The new file to save them in [default: dropped-TIME.jsonl in the first data directory, unless that is encrypted].
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Move {
    /// Does it. Without this, the plan is printed and nothing changes.
    #[arg(long)]
    pub apply: bool,
    /// Creates the destination if there is none.
    #[arg(long)]
    pub create: bool,
    /// Keeps the `logchute.dead.*` headers, which say why an event was dead-lettered.
    #[arg(long)]
    pub keep_reasons: bool,
    /// Lets the destination store encrypted events in the clear.
    #[arg(long)]
    pub in_clear: bool,
    #[command(flatten)]
    pub destination_keys: DestinationKeys,
    #[command(flatten)]
    pub destination: Destination,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
#[command(next_help_heading = "Filters (all must hold)")]
pub struct Choice {
    /// Sequence numbers, such as `7`, `10-20`, `500-` or `3,7-9`.
    #[arg(long, value_name = "NUMBERS", value_parser = numbers)]
    seq: Option<Numbers>,
    /// Committed at or after this time: `2026-03-01T12:00:00Z`, a local `2026-03-01 12:00`, or `90m` ago.
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<SystemTime>,
    /// Committed before this time.
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<SystemTime>,
    /// Has this header, and this value if one is given. It may be repeated.
    #[arg(long, value_name = "KEY[=VALUE]")]
    header: Vec<String>,
    /// The body contains a match of this regular expression.
    #[arg(long, value_name = "REGEX")]
    body: Option<Regex>,
}

impl Choice {
    pub fn filter(self) -> Filter {
        let header = |text: &String| match text.split_once('=') {
            Some((key, value)) => (key.to_owned(), Some(value.to_owned())),
            None => (text.clone(), None),
        };
        let headers = self.header.iter().map(header).collect();
        Filter { numbers: self.seq, since: self.since, until: self.until, headers, body: self.body }
    }
}

fn numbers(text: &str) -> Result<Numbers, String> {
    let run = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first: u64 = first.trim().parse().ok()?;
        let last = if last.is_empty() { u64::MAX } else { last.trim().parse().ok()? };
        (first <= last).then(|| first..last.saturating_add(1))
    };
    text.split(',')
        .map(run)
        .collect::<Option<_>>()
        .ok_or("expected numbers such as 7, 10-20, 500- or 3,7-9".into())
}

fn time(text: &str) -> Result<SystemTime, String> {
    let local = || {
        let time: jiff::civil::DateTime = text.parse().ok()?;
        jiff::tz::TimeZone::system().to_timestamp(time).ok()
    };
    let ago = || {
        let span: jiff::Span = text.parse().ok()?;
        let in_utc = jiff::ZonedDateTime::new(jiff::Timestamp::now(), jiff::tz::TimeZone::UTC);
        Some(in_utc.checked_sub(span.abs()).ok()?.timestamp())
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(local).or_else(ago);
    time.and_then(|time| time.try_into().ok())
        .ok_or("expected a time such as 2026-03-01T12:00:00Z, `2026-03-01 12:00` or 90m".into())
}
