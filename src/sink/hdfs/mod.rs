//! The `hdfs` sink: events become files in HDFS or on a local disk, bucketed by time and headers.

mod hadoop_config;
mod layout;
mod location;
#[cfg(feature = "s3")]
mod s3a;

#[cfg(feature = "internals")]
pub use layout::fuzz_path;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use self::layout::Layout;
use super::escapes::RoundUnit;
use super::files::FileSink;
use super::files::format::Encoder;
use super::files::format::codec::CodecName;
use super::files::format::sequence_file::{SequenceFile, WriteFormat};
use super::files::plan::{Extent, Plan};
use super::serializer::Serializer;
use crate::api::{Environment, Sink};
use crate::config::{Choice, ConfigError, Context, Millis, Seconds, Secret, SinkType, Table};
use crate::java::Zone;

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "hdfs",
    aliases: &["org.apache.flume.sink.hdfs.HDFSEventSink"],
    summary: "Writes files to HDFS, S3 or a local disk, in directories named after each event's time and headers.",
    keys: &[Settings::KEYS, Serializer::KEYS],
    ignored: &[
        ("hdfs.rollTimerPoolSize", "files are rolled by the sink's own thread"),
        ("hdfs.closeTries", "the sink never gives up on finishing a file"),
        ("hdfs.minBlockReplicas", "files are not rolled when a block loses a replica"),
        ("hdfs.useRawLocalFileSystem", "local files never get a checksum file"),
        ("hdfs.txnEventMax", "`hdfs.batchSize` sets the size of a transaction"),
    ],
    build,
}];

crate::settings! {
    struct Settings {
        /// The directory, with escapes: `hdfs://namenode:8020/logs/%Y-%m-%d`, `hdfs://nameservice/logs`,
        /// `file:///data/logs`, `s3a://bucket/logs`, or a bare path on Hadoop's default file system.
        "hdfs.path" path: String;
        /// What file names begin with. It may have escapes.
        "hdfs.filePrefix" prefix: String = "FlumeData";
        /// What file names end with; unset, the codec's extension.
        "hdfs.fileSuffix" suffix: Option<String>;
        /// What precedes the name of a file that is being written.
        "hdfs.inUsePrefix" in_use_prefix: Option<String>;
        /// What follows the name of a file that is being written.
        "hdfs.inUseSuffix" in_use_suffix: String = ".tmp";
        /// Whether to leave `hdfs.inUseSuffix` out.
        "hdfs.emptyInUseSuffix" empty_in_use_suffix: bool = "false";
        /// Seconds after which a file is finished; 0 for never.
        "hdfs.rollInterval" roll_interval: i64 = "30";
        /// Bytes of bodies, before compression, after which a file is finished; 0 for never.
        "hdfs.rollSize" roll_size: i64 = "1024";
        /// Events after which a file is finished; 0 for never.
        "hdfs.rollCount" roll_count: i64 = "10";
        /// Seconds without an event after which a file is finished; 0 for never.
        "hdfs.idleTimeout" idle_timeout: i64 = "0";
        /// The most files in use. To open another, the one that has been idle longest is finished.
        "hdfs.maxOpenFiles" max_open_files: NonZeroUsize = "5000";
        /// Events per transaction; unset, or below 1000 where compressed files linger, what is ready.
        "hdfs.batchSize" batch_size: Option<NonZeroUsize>;
        /// Milliseconds that a batch may wait for more events. Unset, 0; or, if files are compressed, 10000 but at
        /// most half of `hdfs.rollInterval` and of `hdfs.idleTimeout`.
        "hdfs.linger" | "linger" linger: Option<Millis>;
        /// `SequenceFile`, `DataStream` (what the serializer writes) or `CompressedStream` (the same, compressed).
        "hdfs.fileType" file_type: FileType = "SequenceFile";
        /// The compression: `gzip`, `zstd`, `bzip2`, `snappy`, `deflate` or, for a `CompressedStream`, `lzop`.
        "hdfs.codeC" codec: CodecName = "none";
        /// A `SequenceFile`'s values: `Writable` (`BytesWritable`) or `Text`.
        "hdfs.writeFormat" write_format: WriteFormat = "Writable";
        /// Whether to round times down, for every escape but `%t`.
        "hdfs.round" round: bool = "false";
        /// The multiple of `hdfs.roundUnit` to round down to.
        "hdfs.roundValue" round_value: i32 = "1";
        /// `second`, `minute` or `hour`.
        "hdfs.roundUnit" round_unit: RoundUnit = "second";
        /// The time zone of the escapes, such as `Europe/Paris`; unset, the host's.
        "hdfs.timeZone" time_zone: Option<Zone>;
        /// Whether escapes use the time of writing instead of the `timestamp` header.
        "hdfs.useLocalTimeStamp" use_local_time: bool = "false";
        /// The Kerberos principal to log in as. `_HOST` stands for this host's name.
        "hdfs.kerberosPrincipal" principal: Option<String>;
        /// The principal's keytab.
        "hdfs.kerberosKeytab" keytab: Option<String>;
        /// The user to write as.
        "hdfs.proxyUser" proxy_user: Option<String>;
        /// The directory of `core-site.xml` and `hdfs-site.xml`; unset, `HADOOP_CONF_DIR` or `$HADOOP_HOME/etc/hadoop`.
        "hdfs.confDir" conf_dir: Option<String>;
        /// Milliseconds that one call to HDFS may take; 0 for no limit.
        "hdfs.callTimeout" call_timeout: Millis = "30000";
        /// How many files are written, or finished, at once.
        "hdfs.threadsPoolSize" threads: NonZeroUsize = "10";
        /// The most seconds between two tries at finishing a file.
        "hdfs.retryInterval" retry_interval: Seconds = "180";
        /// Where the files in use are noted, in case the channel forgets them or is restored from a backup;
        /// unset, `~/.flume/hdfs-sink`.
        "hdfs.stateDir" state_dir: Option<PathBuf>;
        /// For an `s3a:` path, Hadoop's settings of that name. They win over those in `core-site.xml`.
        "fs.s3a.*" | "hdfs.fs.s3a.*" s3a: Table<Secret>;
    }
}

#[derive(Clone, Copy, Debug)]
enum FileType {
    SequenceFile,
    DataStream,
    CompressedStream,
}

impl Choice for FileType {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("SequenceFile", Self::SequenceFile),
        ("DataStream", Self::DataStream),
        ("CompressedStream", Self::CompressedStream),
    ];
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    // As in Flume, less than zero means never too.
    let amount = |setting: i64| u64::try_from(setting).unwrap_or(0);
    let encoder = read_encoder(context, &settings)?;
    let rolling = Extent {
        age: Duration::from_secs(amount(settings.roll_interval)),
        idle: Duration::from_secs(amount(settings.idle_timeout)),
        bytes: amount(settings.roll_size),
        events: amount(settings.roll_count),
    };
    #[cfg(feature = "s3")]
    if crate::s3::has_scheme(&settings.path) {
        return s3a::build(context, env, &settings, encoder, rolling);
    }
    if let Some(key) = context.keys().find(|key| key.contains("fs.s3a.") && !settings.s3a.0.is_empty()) {
        context.warn(key, "has no effect, since `hdfs.path` does not begin with `s3a://`");
    }
    let plan = Plan {
        encoder,
        // Each has a random token.
        has_unique_names: true,
        rolling,
        max_open_files: settings.max_open_files.get(),
        batch_size: settings.batch_size,
        linger: settings.linger,
        threads: settings.threads.get(),
        retry_interval: settings.retry_interval.0,
        max_unfinished_files: usize::MAX,
        journal_dir: journal_dir(context, &settings, &env.name),
    };
    let layout = Layout::read(context, &settings)?;
    Ok(Box::new(FileSink::new(Box::new(layout), plan, env)))
}

fn read_encoder(context: &Context, settings: &Settings) -> Result<Encoder, ConfigError> {
    let refuse = |cause| Err(context.error("hdfs.codeC", cause));
    match (settings.file_type, settings.codec.0) {
        (FileType::DataStream, None) => Ok(Encoder::Stream(Serializer::read(context)?)),
        (FileType::DataStream, Some(_)) => {
            refuse("a DataStream is not compressed; set `hdfs.fileType` to `CompressedStream`")
        }
        (FileType::CompressedStream, None) => refuse("must be set for a CompressedStream"),
        (FileType::CompressedStream, codec) => {
            Encoder::new(Serializer::read(context)?, codec).or_else(refuse)
        }
        (FileType::SequenceFile, Some(codec)) if codec.is_lzop() => {
            refuse("`lzop` is a file format of its own; set `hdfs.fileType` to `CompressedStream`")
        }
        (FileType::SequenceFile, _)
            if context.text("serializer").is_some_and(|it| it.eq_ignore_ascii_case("parquet")) =>
        {
            Err(context.error("serializer", "`parquet` needs `hdfs.fileType = DataStream`"))
        }
        (FileType::SequenceFile, codec) => {
            if context.text("serializer").is_some() {
                context.warn("serializer", "has no effect on a SequenceFile; see `hdfs.fileType`");
            }
            Ok(Encoder::SequenceFile(SequenceFile::new(settings.write_format, codec)))
        }
    }
}

fn journal_dir(context: &Context, settings: &Settings, sink: &str) -> Option<PathBuf> {
    let parent = settings.state_dir.clone().or_else(|| context.own_default_path("hdfs-sink"));
    if parent.is_none() {
        let cause = "is unset, and there is no home directory; a file in use that the channel forgets will stay in use";
        context.warn("hdfs.stateDir", cause);
    }
    let plain: String = sink.chars().filter(char::is_ascii_alphanumeric).take(100).collect();
    let sum = crc32fast::hash(format!("{sink} {}", settings.path).as_bytes());
    Some(parent?.join(format!("{plain}-{sum:08x}")))
}
