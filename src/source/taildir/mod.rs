//! The `taildir` source.
//!
//! A *log* is a name that a file group matches. Its *generations* are the files that have had that name, or
//! were copied or packed from one that had it. Each generation on disk has an *entry*, which is stored as its cursor.
//!
//! A poll has three steps. A [`scan`] compares the disk with the entries, [`timeouts`] finish, close and give up
//! the files that are quiet, and the [`scheduler`] reads those that have grown. These invariants hold throughout:
//!
//! 1. Every generation that is not from before the source's time has an entry, or has not been read at all.
//! 2. An entry knows its file by checksums of the contents. Names and inodes only say where to look first, and where
//!    the evidence is weak a file is read again, never skipped.
//! 3. A position moves in the same transaction as the events before it, and only over bytes that those cover.
//! 4. What a cursor says of a file or a name is synced before the cursor is put.
//! 5. An entry with unread bytes is given up only once they have been counted as lost.
//! 6. A log's generations are read oldest first, and different logs never wait for each other.

mod archives;
mod directories;
mod files;
mod flume_positions;
mod groups;
mod pods;
mod position_file;
mod resume;
mod rotation;
mod scan;
mod scheduler;
mod seams;
mod state;
mod tailer;
mod timeouts;
mod tracked;
mod watcher;
mod wildcards;
mod writers;
mod zeros;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

#[cfg(feature = "internals")]
pub use flume_positions::parse_flume_positions;

use self::groups::Groups;
use self::tailer::Tailer;
use super::reading::{Charset, DecodeErrorPolicy, FileSource, Framer, Multiline, Stamp};
use crate::api::{Environment, Source};
use crate::config::{Choice, ConfigError, Context, Millis, SourceType, Table, Words};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "taildir",
    aliases: &["org.apache.flume.source.taildir.TaildirSource"],
    summary: "Follows files as they grow and rotate, and makes an event of each line, exactly once.",
    keys: &[Settings::KEYS, Multiline::KEYS],
    ignored: &[("cachePatternMatching", "the system says which files have changed")],
    build,
}];

crate::settings! {
    struct Settings {
        /// The names of the file groups.
        "filegroups" groups: Words;
        /// Each group's files: a directory, in which `*` and `**` are wildcards, then a regular expression for whole file names.
        "filegroups.*" patterns: Table;
        /// Headers for a group's events, as `headers.<group>.<key>`.
        "headers.*" headers: Table;
        /// Directories that rotated files are moved to, other than those at or below the files' own.
        "archiveDirs" archive_dirs: Option<Words>;
        /// Where positions are copied to, in Flume's format. It is read only when the channel has none,
        /// or older ones.
        /// Unset, `~/.flume/taildir_position.json`.
        "positionFile" position_file: Option<PathBuf>;
        /// Milliseconds between writes of the position file.
        "writePosInterval" write_interval: Millis = "3000";
        /// Whether to pass over what the files hold when the source starts for the first time.
        "skipToEnd" skip_to_end: bool = "false";
        /// Milliseconds after which a file that does not grow is closed, and its unfinished last line is
        /// delivered unless a writer holds it open.
        "idleTimeout" idle_timeout: Millis = "120000";
        /// What to do with that line where it cannot be known whether a writer holds the file open:
        /// `deliver` it, or `wait` for its line feed or a rotation.
        "unfinishedLine" unfinished_line: UnfinishedLine = "deliver";
        /// The most events in a transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// The most transactions from one file before the next has its turn; a turn also ends after
        /// 8 MiB or a second.
        "maxBatchCount" max_batch_count: Option<NonZeroU64>;
        /// Whether events get a header with their file's path.
        "fileHeader" file_header: bool = "false";
        /// That header's key.
        "fileHeaderKey" file_header_key: String = "file";
        /// Whether events get a `byteoffset` header, with the offset of their line.
        "byteOffsetHeader" offset_header: bool = "false";
        /// What the files hold: `plain` lines, or those that a `container` runtime has wrapped, in CRI's or Docker's way.
        "lineFormat" line_format: LineWrapping = "plain";
        /// The files' character set, which is converted to UTF-8.
        "inputCharset" charset: Charset = "UTF-8";
        /// What to do with bytes that are not text: `FAIL`, `REPLACE` or `IGNORE`. Unset, UTF-8 passes
        /// through unchecked, and other character sets fail.
        "decodeErrorPolicy" on_error: Option<DecodeErrorPolicy>;
        /// The number of characters after which a line goes on in the next event; unset, lines stay whole.
        "maxLineLength" max_chars: Option<NonZeroUsize>;
        /// Whether to sync a file before reading what was added. Without this, a power cut that shortens
        /// a file makes the source read it again from its start.
        "syncInput" sync_input: bool = "true";
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum UnfinishedLine {
    Deliver,
    Wait,
}

impl Choice for UnfinishedLine {
    const CHOICES: &'static [(&'static str, Self)] = &[("deliver", Self::Deliver), ("wait", Self::Wait)];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LineWrapping {
    Plain,
    Container,
}

impl Choice for LineWrapping {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("plain", Self::Plain), ("container", Self::Container)];
}

/// All that stays the same from one start to the next.
struct Config {
    settings: Settings,
    groups: Groups,
    framer: Framer,
    environment: Environment,
}

impl Config {
    fn reads_containers(&self) -> bool {
        self.settings.line_format == LineWrapping::Container
    }

    fn now(&self) -> Stamp {
        Stamp::of(self.environment.fs.now())
    }
}

fn build(context: &Context, environment: &Environment) -> Result<Source, ConfigError> {
    let (mut settings, multiline) = (Settings::read(context)?, Multiline::read(context)?);
    let framer = match settings.line_format {
        LineWrapping::Plain => Framer::plain(multiline),
        LineWrapping::Container => Framer::container(multiline),
    };
    framer.refuse_split_lines(settings.max_chars.is_some(), context, "maxLineLength")?;
    let groups = Groups::new(&settings, context, &*environment.fs)?;
    if settings.position_file.is_none() {
        settings.position_file = context.default_path_if_any("positionFile", "taildir_position.json")?;
    }
    let config = Config { settings, groups, framer, environment: environment.clone() };
    Ok(FileSource::<Tailer>::build(config.settings.batch_size, config))
}
