//! The sink's keys, and the checked plan that they add up to.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::format::{CodecName, FileType, Format, WriteFormat};
use super::layout::Layout;
use super::location::Location;
use crate::config::{ConfigError, Context, Millis, Seconds, Value};
use crate::java::Zone;
use crate::sink::escapes::{Clock, RoundUnit};

crate::settings! {
    pub(super) struct Settings {
        /// The directory, with escapes: `hdfs://namenode:8020/logs/%Y-%m-%d`, `hdfs://nameservice/logs`,
        /// `file:///data/logs`, or a bare path on Hadoop's default file system.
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
        "hdfs.rollInterval" roll_interval: Threshold = "30";
        /// Bytes of bodies, before compression, after which a file is finished; 0 for never.
        "hdfs.rollSize" roll_size: Threshold = "1024";
        /// Events after which a file is finished; 0 for never.
        "hdfs.rollCount" roll_count: Threshold = "10";
        /// Seconds without an event after which a file is finished; 0 for never.
        "hdfs.idleTimeout" idle_timeout: Threshold = "0";
        /// The most files in use. To open another, the one that has been idle longest is finished.
        "hdfs.maxOpenFiles" max_open_files: NonZeroUsize = "5000";
        /// Events per transaction; unset, what is ready.
        "hdfs.batchSize" batch_size: Option<NonZeroUsize>;
        /// `SequenceFile`, `DataStream` (what the serializer writes) or `CompressedStream` (the same, compressed).
        "hdfs.fileType" file_type: FileType = "SequenceFile";
        /// The compression: `gzip`, `bzip2`, `snappy`, `deflate` or, for a `CompressedStream`, `lzop`.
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
    }
}

impl Settings {
    pub fn clock(&self, context: &Context) -> Result<Clock, ConfigError> {
        let most = if self.round_unit == RoundUnit::Hour { 24 } else { 60 };
        let step = i8::try_from(self.round_value).ok().filter(|step| (1..=most).contains(step));
        if self.round && step.is_none() {
            return Err(context.error("hdfs.roundValue", format!("must be from 1 to {most}")));
        }
        Ok(Clock {
            zone: Zone::or_default(self.time_zone.clone(), context)?,
            rounding: step.filter(|_| self.round).map(|step| (step, self.round_unit)),
            use_local_time: self.use_local_time,
        })
    }
}

/// An amount at which something happens. Zero or less means never.
#[derive(Clone, Copy, Debug)]
pub(super) struct Threshold(Option<u64>);

impl Threshold {
    fn is_reached(self, amount: u64) -> bool {
        self.0.is_some_and(|threshold| amount >= threshold)
    }
}

impl Value for Threshold {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(u64::try_from(i64::parse(text)?).ok().filter(|amount| *amount > 0)))
    }
}

/// When files are finished.
pub(super) struct Rolling {
    seconds: Threshold,
    idle_seconds: Threshold,
    bytes: Threshold,
    events: Threshold,
    pub max_open_files: usize,
}

impl Rolling {
    pub fn is_full(&self, events: u64, bytes: u64) -> bool {
        self.events.is_reached(events) || self.bytes.is_reached(bytes)
    }

    pub fn is_due(&self, age: Duration, idle: Duration) -> bool {
        self.seconds.is_reached(age.as_secs()) || self.idle_seconds.is_reached(idle.as_secs())
    }

    pub fn makes_small_files(&self) -> bool {
        self.is_full(10_000, 1 << 20)
    }
}

pub(super) struct Plan {
    pub location: Location,
    pub layout: Layout,
    pub format: Format,
    pub rolling: Rolling,
    pub batch_size: Option<usize>,
    pub threads: usize,
    pub retry_interval: Duration,
    pub state_dir: Option<PathBuf>,
    /// `hdfs.path` as it was written.
    pub path: String,
}

impl Plan {
    pub fn read(context: &Context) -> Result<Self, ConfigError> {
        let settings = Settings::read(context)?;
        let (location, directory) = Location::read(context, &settings)?;
        let format = Format::read(context, &settings)?;
        let layout = Layout::read(context, &settings, directory, format.extension())?;
        Ok(Self {
            location,
            layout,
            format,
            rolling: Rolling {
                seconds: settings.roll_interval,
                idle_seconds: settings.idle_timeout,
                bytes: settings.roll_size,
                events: settings.roll_count,
                max_open_files: settings.max_open_files.get(),
            },
            batch_size: settings.batch_size.map(NonZeroUsize::get),
            threads: settings.threads.get(),
            retry_interval: settings.retry_interval.0,
            state_dir: settings.state_dir.or_else(|| context.own_default_path("hdfs-sink")),
            path: settings.path,
        })
    }
}
