//! The `s3` sink: events become objects in S3, or in a store that speaks its protocol.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use super::escapes::{Clock, RoundUnit, TimeSource};
use super::files::format::Encoder;
use super::files::format::codec::{CodecName, GZIP};
use super::files::objects::{ObjectPlan, ObjectSink, fingerprint, max_bucket_bytes};
use super::files::paths::PathPattern;
use super::files::plan::Extent;
use super::serializer::Serializer;
use crate::api::{Environment, Sink};
use crate::config::{Choice, ConfigError, Context, Seconds, Secret, SinkType};
use crate::java::Zone;
use crate::s3::{self, Bucket, Credentials, Source};
use crate::tls::{ClientSettings, SharedSettings};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "s3",
    aliases: &[],
    summary: "Writes objects to S3, or to a store that speaks its protocol, exactly once.",
    keys: &[Settings::KEYS, Serializer::KEYS, ClientSettings::KEYS, SharedSettings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The bucket and the directory, which may have escapes: `s3://logs/web/%Y/%m/%d`.
        "path" path: Secret;
        /// The URL of a store other than AWS. Unset, `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL` or the profile's.
        "endpoint" endpoint: Option<Secret>;
        /// Unset, `AWS_REGION`, the profile's, or the one that the store names.
        "region" region: Option<String>;
        /// Whether the bucket's name goes in a request's path, and not in its host. Unset, true at any store but AWS.
        "pathStyle" has_path_style: Option<bool>;
        /// The key to log in with. Unset, the `AWS_` variables, the profile, or the role of the pod or the machine.
        "accessKeyId" key_id: Option<String>;
        /// That key's secret.
        "secretAccessKey" secret: Option<Secret>;
        /// The token of a temporary key.
        "sessionToken" token: Option<Secret>;
        /// The profile in `~/.aws`; unset, `AWS_PROFILE` or `default`.
        "profile" profile: Option<String>;
        /// The URL of an HTTP proxy, which may have a user and password.
        "proxy" proxy: Option<Secret>;
        /// What the objects' names begin with. It may have escapes.
        "filePrefix" prefix: String = "events";
        /// What they end with; unset, the extensions of the serializer and the codec, such as `.log.gz`.
        "fileSuffix" suffix: Option<String>;
        /// Compresses objects as a whole: `gzip`, `zstd`, `bzip2`, `snappy`, `deflate`, `lzop` or `none`. Unset, `gzip`,
        /// except for Avro and Parquet, which have `serializer.compressionCodec`.
        "codec" codec: Option<CodecName>;
        /// The most seconds that an event waits in the channel for others to share its object.
        "rollInterval" roll_interval: Seconds = "300";
        /// Bytes of bodies, before compression, at about which an object is full; 0 for 2 GiB.
        "rollSize" roll_size: u64 = "134217728";
        /// Events at which an object is full; 0 for no limit.
        "rollCount" roll_count: u64 = "0";
        /// The time zone of the escapes.
        "timeZone" time_zone: Zone = "UTC";
        /// Whether escapes use the time of writing even if an event has a `timestamp` header.
        "useLocalTimeStamp" use_local_time: bool = "false";
        /// The multiple of `roundUnit` to round times down to, for every escape but `%t`.
        "roundValue" round_value: Option<i32>;
        /// `second`, `minute` or `hour`.
        "roundUnit" round_unit: RoundUnit = "minute";
        /// Has the store encrypt the objects: `AES256`, `aws:kms` or `aws:kms:dsse`. Unset, as the bucket says.
        "serverSideEncryption" encryption: Option<Encryption>;
        /// The key for `aws:kms`; unset, the account's own.
        "kmsKeyId" kms_key: Option<String>;
        /// Such as `STANDARD_IA`.
        "storageClass" storage_class: Option<String>;
        /// A canned ACL, such as `bucket-owner-full-control`.
        "acl" acl: Option<String>;
        /// How many requests may be under way, and how many objects are compressed at once.
        "threads" threads: NonZeroUsize = "8";
        /// Milliseconds to wait for a connection.
        "connectTimeout" connect_timeout: NonZeroU64 = "10000";
        /// Milliseconds to wait for a store that neither reads nor answers.
        "requestTimeout" request_timeout: NonZeroU64 = "60000";
    }
}

#[derive(Clone, Copy)]
struct Encryption(&'static str);

impl Choice for Encryption {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("AES256", Self("AES256")), ("aws:kms", Self("aws:kms")), ("aws:kms:dsse", Self("aws:kms:dsse"))];
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Sink>, ConfigError> {
    let settings = Settings::read(context)?;
    let (bucket, directory) =
        s3::split_url(&settings.path.0).map_err(|cause| context.error("path", cause))?;
    if settings.roll_interval.0.is_zero() {
        return Err(
            context.error("rollInterval", "must be 1 or more, or the last events would wait for ever")
        );
    }
    let serializer = Serializer::read_compressing(context)?;
    let codec = settings.codec.as_ref().map_or((!serializer.is_container()).then_some(GZIP), |codec| codec.0);
    let usual_suffix = format!("{}{}", serializer.extension(), codec.map_or("", |codec| codec.extension));
    let suffix = settings.suffix.clone().unwrap_or(usual_suffix);
    let clock = Clock {
        zone: settings.time_zone.clone(),
        rounding: settings
            .round_value
            .map(|step| settings.round_unit.step(context, "roundValue", step))
            .transpose()?,
        source: if settings.use_local_time { TimeSource::Now } else { TimeSource::HeaderOrNow },
    };
    let parts = [("path", directory), ("filePrefix", &settings.prefix)];
    let Settings { roll_interval: Seconds(age), roll_size: bytes, roll_count: events, .. } = settings;
    let plan = ObjectPlan {
        pattern: PathPattern::read(context, parts, clock, suffix.len(), max_bucket_bytes(&suffix))?,
        fingerprint: fingerprint(context),
        suffix,
        encoder: Encoder::new(serializer, codec).map_err(|cause| context.error("codec", cause))?,
        rolling: Extent { age, bytes, events, ..Extent::default() },
        threads: settings.threads.get(),
    };
    Ok(Box::new(ObjectSink::new(read_bucket(context, &settings, bucket)?, plan, env)))
}

fn read_bucket(context: &Context, settings: &Settings, bucket: &str) -> Result<Bucket, ConfigError> {
    let credentials = match (settings.key_id.clone(), settings.secret.clone(), settings.token.clone()) {
        (Some(id), Some(secret), token) => Credentials::Keys { id, secret, token },
        // A key that came out empty must not turn into another login.
        _ if context.keys().any(|key| ["accessKeyId", "secretAccessKey", "sessionToken"].contains(&key)) => {
            return Err(
                context.error("accessKeyId", "and `secretAccessKey` must both have a value, or be left out")
            );
        }
        _ => Credentials::Chain { profile: settings.profile.clone(), sources: Source::ALL.into() },
    };
    let encryption = match (settings.encryption, &settings.kms_key) {
        (Some(Encryption("AES256")), Some(_)) => {
            return Err(context.error("kmsKeyId", "needs `aws:kms`, and not `AES256`"));
        }
        (None, Some(_)) => Some("aws:kms"),
        (chosen, _) => chosen.map(|it| it.0),
    };
    let options = s3::Options {
        bucket,
        endpoint: ("endpoint", settings.endpoint.clone()),
        proxy: ("proxy", settings.proxy.clone()),
        region: ("region", settings.region.clone()),
        has_path_style: settings.has_path_style,
        credentials,
        encryption,
        kms_key: ("kmsKeyId", settings.kms_key.clone()),
        storage_class: ("storageClass", settings.storage_class.clone()),
        acl: ("acl", settings.acl.clone()),
        connect_timeout: Duration::from_millis(settings.connect_timeout.get()),
        request_timeout: Duration::from_millis(settings.request_timeout.get()),
    };
    Bucket::read(context, options)
}
