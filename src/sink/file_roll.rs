//! The `file_roll` sink: one local file at a time, which has its final name from the start.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::files::format::Encoder;
use super::files::format::codec::{Codec, CodecName};
use super::files::plan::{Extent, FileLayout, Plan};
use super::files::record::{Identity, Record};
use super::files::store::{Local, Store};
use super::files::{FileSink, millis};
use super::serializer::Serializer;
use crate::api::{ComponentError, Environment, Sink};
use crate::config::{Choice, ConfigError, Context, Millis, Seconds, SinkType};
use crate::fs::{At, Privacy};
use crate::java::Zone;

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "file_roll",
    aliases: &["org.apache.flume.sink.RollingFileSink"],
    summary: "Writes events to files in a local directory, exactly once.",
    keys: &[Settings::KEYS, Serializer::SINK_KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The directory to write to. It is created if need be.
        "sink.directory" directory: PathBuf;
        /// Seconds after which a file is closed; 0 keeps it until the sink stops.
        "sink.rollInterval" roll_interval: Seconds = "30";
        /// The most events in a transaction; unset, or below 1000 where compressed files linger, what is ready.
        "sink.batchSize" batch_size: Option<NonZeroUsize>;
        /// Milliseconds that a batch may wait for more events. Unset, 0; or, if files are compressed, 10000 but
        /// at most half of `sink.rollInterval`.
        "sink.linger" | "linger" linger: Option<Millis>;
        /// Compresses the files: `gzip`, `zstd`, `bzip2`, `snappy` or `deflate`.
        "sink.codec" codec: CodecName = "none";
        /// How files are named: `default` (the sink's start in milliseconds, and a count) or `rolltime`
        /// (the local time as `yyyyMMddHHmmss`, and a count).
        "sink.pathManager" path_manager: PathManager = "default";
        /// Text at the start of each name.
        "sink.pathManager.prefix" prefix: Option<String>;
        /// Text after a dot at the end of each name; unset, the extension of `sink.codec`.
        "sink.pathManager.extension" extension: Option<String>;
    }
}

#[derive(Clone, Copy)]
enum PathManager {
    Series,
    RollTime,
}

impl Choice for PathManager {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("default", Self::Series),
        ("rolltime", Self::RollTime),
        ("org.apache.flume.formatter.output.DefaultPathManager$Builder", Self::Series),
        ("org.apache.flume.formatter.output.RollTimePathManager$Builder", Self::RollTime),
    ];
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    if settings.codec.0.is_some_and(Codec::is_lzop) {
        return Err(
            context.error("sink.codec", "`lzop` needs the `hdfs` sink, which can write to a `file://` path")
        );
    }
    let encoder = Encoder::new(Serializer::read(&context.child("sink"))?, settings.codec.0);
    let plan = Plan {
        encoder: encoder.map_err(|cause| context.error("sink.codec", cause))?,
        has_unique_names: false,
        rolling: Extent { age: settings.roll_interval.0, ..Extent::default() },
        max_open_files: 1,
        batch_size: settings.batch_size,
        linger: settings.linger,
        threads: 1,
        retry_interval: Duration::from_secs(5),
        max_unfinished_files: 100,
        journal_dir: None,
    };
    let zone = Zone::or_default(None, context)?;
    let series = Series { settings, zone, directory: PathBuf::new(), name: String::new(), count: 0 };
    Ok(Box::new(FileSink::new(Box::new(series), plan, env)))
}

/// Files that are numbered from 1, after a time.
struct Series {
    settings: Settings,
    zone: Zone,
    /// Absolute, so that a cursor means the same from any working directory.
    directory: PathBuf,
    name: String,
    count: u64,
}

impl FileLayout for Series {
    fn connect(&mut self, env: &Environment) -> Result<Arc<dyn Store>, ComponentError> {
        let directory = &self.settings.directory;
        env.fs.create_dirs(directory, Privacy::Umask).at("create", directory)?;
        self.directory = env.fs.canonicalize(directory).at("resolve", directory)?;
        (self.name, self.count) = (millis(env.fs.now()).to_string(), 0);
        Ok(Arc::new(Local::new(env.fs.clone(), true)))
    }

    fn next_number(&mut self, now_millis: i64) -> Result<u64, ComponentError> {
        if let PathManager::RollTime = self.settings.path_manager {
            let now = jiff::Timestamp::from_millisecond(now_millis).map_err(ComponentError::outage)?;
            let second = self.zone.0.to_datetime(now).strftime("%Y%m%d%H%M%S").to_string();
            if second != self.name {
                (self.name, self.count) = (second, 0);
            }
        }
        self.count += 1;
        Ok(self.count)
    }

    fn name_file(&self, _: &str, number: u64, _: u64) -> Record {
        let prefix = self.settings.prefix.as_deref().unwrap_or_default();
        let extension = self.settings.extension.as_ref().map(|text| format!(".{text}"));
        let extension =
            extension.as_deref().or(self.settings.codec.0.map(|it| it.extension)).unwrap_or_default();
        let path =
            self.directory.join(format!("{prefix}{}-{number}{extension}", self.name).trim_start_matches('/'));
        let key = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Record { key, path, identity: Some(Identity::default()), ..Record::default() }
    }

    fn has_left(&self, path: &Path) -> bool {
        path.parent() != self.name_file("", 0, 0).path.parent()
    }
}
