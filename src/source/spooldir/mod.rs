//! The `spooldir` source.
//!
//! A file is read, with a cursor, once it has stopped changing. When the channel calls its last put safe it is
//! renamed or marked. Once the new name is durable it enters the list of completed files, and once that is, its
//! cursor is deleted. A completed file that grows is read on in the same way. `deletePolicy = immediate` gives
//! it a hidden name, and deletes it when no writer can add to it.

mod archive;
mod avro;
mod completed;
mod completed_list;
mod completing;
mod cursors;
mod deserializer;
mod flume_tracker;
mod java;
mod listing;
mod marking;
mod open_file;
mod opening;
mod queues;
mod spooler;
mod state;
mod tracking;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "internals")]
pub use {avro::count_avro_records, flume_tracker::parse_flume_tracker};

use self::deserializer::{DeserializerKind, SchemaHeader};
use self::spooler::Spooler;
use super::reading::{
    Charset, DecodeErrorPolicy, FileSource, Framer, Multiline, Stamp, absolute, warn_if_missing,
};
use crate::api::{Environment, Source};
use crate::config::{Choice, ConfigError, Context, Millis, SourceType};
use crate::fs::Metadata;
use crate::java::Regex;
use crate::plugin::OrJava;

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "spooldir",
    aliases: &["org.apache.flume.source.SpoolDirectorySource"],
    summary: "Reads each file that is put in a directory, exactly once, and then renames or deletes it.",
    keys: &[Settings::KEYS, Multiline::KEYS],
    ignored: &[
        ("maxBackoff", "the source goes on as soon as the channel has room"),
        ("bufferMaxLines", "Flume ignores it too"),
    ],
    build,
}];

crate::settings! {
    struct Settings {
        /// The directory to read files from.
        "spoolDir" directory: PathBuf;
        /// Whether to read its subdirectories too.
        "recursiveDirectorySearch" recursive: bool = "false";
        /// A regular expression for the whole names of the files to read; unset, all that are not hidden.
        "includePattern" include: Option<Regex>;
        /// A regular expression for the whole names of files and subdirectories to leave alone.
        "ignorePattern" ignore: Option<Regex>;
        /// Which file is read first: `oldest`, `youngest` or `random`.
        "consumeOrder" order: Order = "oldest";
        /// Milliseconds between looks for new files.
        "pollDelay" poll_delay: Millis = "500";
        /// Milliseconds for which a file must not have changed before it is read.
        "quietPeriod" quiet_period: Millis = "1000";
        /// Milliseconds after a file's last change for which a writer is waited for: before a last line without a line
        /// feed is sent from a file that is still open, and before a file is deleted that may still be open.
        "writerTimeout" writer_timeout: Millis = "300000";
        /// Whether gzip, zstd, xz and bzip2 files are unpacked.
        "decompress" decompress: bool = "true";
        /// What is added to the name of a file that has been read.
        "fileSuffix" suffix: String = ".COMPLETED";
        /// When a file that has been read is deleted: `never` or `immediate`.
        "deletePolicy" delete: DeletePolicy = "never";
        /// How a file that is kept is marked as read: `rename`, or by a file in `tracker_dir`.
        "trackingPolicy" tracking: TrackingPolicy = "rename";
        /// The directory for those marks and the list of completed files, where Flume's tracker is looked for too; relative to `spoolDir`.
        "trackerDir" tracker_dir: PathBuf = ".flumespool";
        /// The most events in a transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// Whether events get a header with their file's path.
        "fileHeader" file_header: bool = "false";
        /// That header's key.
        "fileHeaderKey" file_header_key: String = "file";
        /// Whether events get a header with their file's name.
        "basenameHeader" basename_header: bool = "false";
        /// That header's key.
        "basenameHeaderKey" basename_header_key: String = "basename";
        /// What becomes an event: each `line`, each record of an `avro` file, or the whole file as a `blob`.
        /// It can also be a Java class.
        "deserializer" deserializer: OrJava<DeserializerKind> = "line";
        /// The character set of lines in the files.
        "inputCharset" input_charset: Charset = "UTF-8";
        /// The character set of lines in events.
        "deserializer.outputCharset" output_charset: Charset = "UTF-8";
        /// What to do with bytes that are not text: `FAIL`, `REPLACE` or `IGNORE`. Unset, UTF-8 passes
        /// through unchecked, and other character sets fail.
        "decodeErrorPolicy" on_error: Option<DecodeErrorPolicy>;
        /// The number of characters after which a line goes on in the next event; unset, lines stay whole.
        "deserializer.maxLineLength" | "bufferMaxLineLength" max_chars: Option<NonZeroUsize>;
        /// The header that names an Avro record's schema: `hash` (`flume.avro.schema.hash`) or `literal`
        /// (`flume.avro.schema.literal`).
        "deserializer.schemaType" schema_header: SchemaHeader = "hash";
        /// The number of bytes after which a blob goes on in the next event; unset, files stay whole.
        "deserializer.maxBlobLength" max_blob_bytes: Option<NonZeroUsize>;
    }
}

#[derive(Clone, Copy)]
enum Order {
    Oldest,
    Youngest,
    Random,
}

impl Choice for Order {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("oldest", Self::Oldest), ("youngest", Self::Youngest), ("random", Self::Random)];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DeletePolicy {
    Never,
    Immediate,
}

impl Choice for DeletePolicy {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("never", Self::Never), ("immediate", Self::Immediate)];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TrackingPolicy {
    Rename,
    TrackerDir,
}

impl Choice for TrackingPolicy {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("rename", Self::Rename), ("tracker_dir", Self::TrackerDir)];
}

/// All that stays the same from one start to the next. Its directories are absolute.
struct Config {
    settings: Settings,
    framer: Framer,
    plugin: Option<Arc<java::Deserializer>>,
    /// How the names of this source's own files begin. Several sources may share a directory.
    own_prefix: String,
    environment: Environment,
}

impl Config {
    fn deserializes(&self, kind: DeserializerKind) -> bool {
        self.settings.deserializer == OrJava::BuiltIn(kind)
    }

    fn now(&self) -> Stamp {
        Stamp::of(self.environment.fs.now())
    }

    /// How long ago the file was last written to.
    fn quiet_time(&self, metadata: &Metadata) -> Duration {
        self.now().distance(Stamp::of(metadata.modified))
    }

    fn is_quiet(&self, metadata: &Metadata) -> bool {
        self.quiet_time(metadata) >= self.settings.quiet_period.0
    }

    fn has_timed_out(&self, metadata: &Metadata) -> bool {
        self.quiet_time(metadata) >= self.settings.writer_timeout.0
    }
}

fn build(context: &Context, environment: &Environment) -> Result<Source, ConfigError> {
    let (mut settings, framer) = (Settings::read(context)?, Framer::plain(Multiline::read(context)?));
    if framer.joins_lines() && settings.deserializer != OrJava::BuiltIn(DeserializerKind::Line) {
        return Err(context.error(Multiline::START_KEY, "works only with the `line` deserializer"));
    }
    framer.refuse_split_lines(settings.max_chars.is_some(), context, "deserializer.maxLineLength")?;
    if settings.suffix.contains('/') {
        return Err(context.error("fileSuffix", "is part of a file's name, and cannot have a `/`"));
    }
    settings.directory = absolute(&*environment.fs, &settings.directory, context, "spoolDir")?;
    settings.tracker_dir = settings.directory.join(&settings.tracker_dir).components().collect();
    warn_if_missing(&*environment.fs, &settings.directory, context, "spoolDir");
    let own_prefix = format!(".logchute-{}.", environment.name.replace(['/', '.'], "_"));
    let mut plugin = None;
    if let OrJava::Java(class) = &settings.deserializer {
        OrJava::<DeserializerKind>::find(context, "deserializer", class)?;
        if settings.decompress && context.text("decompress").is_some() {
            return Err(context
                .error("decompress", "cannot be true, since a Java deserializer reads the files itself"));
        }
        plugin = Some(Arc::new(java::Deserializer::read(context, class, &settings)?));
        settings.decompress = false;
    }
    let config = Config { settings, framer, plugin, own_prefix, environment: environment.clone() };
    Ok(FileSource::<Spooler>::build(config.settings.batch_size, config))
}
