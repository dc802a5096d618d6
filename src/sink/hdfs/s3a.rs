//! A path that begins with `s3a://`, and Hadoop's `fs.s3a.*` settings for it.

use std::collections::HashMap;
use std::time::Duration;

use super::{Settings, hadoop_config};
use crate::api::{Environment, Sink};
use crate::config::{ConfigError, Context, Secret, Value, choose};
use crate::s3::{self, Bucket, Credentials};
use crate::sink::files::format::Encoder;
use crate::sink::files::objects::{ObjectPlan, ObjectSink, fingerprint, max_bucket_bytes};
use crate::sink::files::plan::Extent;

const ALGORITHMS: &[(&str, &str)] =
    &[("AES256", "AES256"), ("SSE-KMS", "aws:kms"), ("DSSE-KMS", "aws:kms:dsse")];
/// Those providers whose logins the keys or the usual chain give too.
const KNOWN_PROVIDERS: &[&str] = &[
    "SimpleAWS",
    "TemporaryAWS",
    "Environment",
    "Instance",
    "Container",
    "Profile",
    "WebIdentity",
    "Default",
];

pub(super) fn build(
    context: &Context,
    env: &Environment,
    settings: &Settings,
    encoder: Encoder,
    rolling: Extent,
) -> Result<Box<dyn Sink>, ConfigError> {
    let refuse = |cause: String| context.error("hdfs.path", cause);
    let (bucket, directory) = s3::split_url(&settings.path).map_err(|cause| refuse(cause.into()))?;
    if settings.principal.is_some() || settings.keytab.is_some() || settings.proxy_user.is_some() {
        return Err(refuse(
            "is in S3, where Kerberos and `hdfs.proxyUser` cannot be honoured; remove those keys".into(),
        ));
    }
    let mut config = hadoop_config::load(settings.conf_dir.as_deref()).map_err(refuse)?;
    config.extend(settings.s3a.0.iter().map(|(key, value)| (format!("fs.s3a.{key}"), value.0.clone())));
    let options = HadoopKeys { config, bucket }.options(settings.call_timeout.0).map_err(refuse)?;
    // An object cannot stay open while events keep coming, so an idle bucket is one whose events have waited that long.
    let age =
        [rolling.age, rolling.idle].into_iter().filter(|time| !time.is_zero()).min().unwrap_or_default();
    let suffix = settings.suffix().to_owned();
    let plan = ObjectPlan {
        pattern: settings.pattern(context, directory, suffix.len(), max_bucket_bytes(&suffix))?,
        fingerprint: fingerprint(context),
        suffix,
        encoder,
        rolling: Extent { age, ..rolling },
        threads: settings.threads.get(),
    };
    Ok(Box::new(ObjectSink::new(Bucket::read(context, options)?, plan, env)))
}

struct HadoopKeys<'a> {
    config: HashMap<String, String>,
    bucket: &'a str,
}

impl<'a> HadoopKeys<'a> {
    /// The bucket's own setting wins.
    fn text(&self, key: &str) -> Option<String> {
        let names = [format!("fs.s3a.bucket.{}.{key}", self.bucket), format!("fs.s3a.{key}")];
        names.iter().find_map(|name| self.config.get(name).filter(|value| !value.is_empty())).cloned()
    }

    fn get<T: Value>(&self, key: &str) -> Result<Option<T>, String> {
        self.text(key)
            .map(|text| T::parse(&text).map_err(|cause| format!("has `fs.s3a.{key}`, and {cause}")))
            .transpose()
    }

    fn options(&self, call_timeout: Duration) -> Result<s3::Options<'a>, String> {
        let scheme = if self.get("connection.ssl.enabled")? == Some(false) { "http" } else { "https" };
        // That is Hadoop's name for AWS's own endpoint, in whichever region.
        let endpoint = self.text("endpoint").filter(|host| host != "s3.amazonaws.com");
        let endpoint =
            endpoint.map(|it| Secret(if it.contains("://") { it } else { format!("{scheme}://{it}") }));
        let algorithm =
            self.text("encryption.algorithm").or_else(|| self.text("server-side-encryption-algorithm"));
        let encryption = algorithm.map(|name| choose(&name, ALGORITHMS)).transpose();
        let encryption =
            encryption.map_err(|cause| format!("has `fs.s3a.encryption.algorithm`, and {cause}"))?;
        let kms_key = self.text("encryption.key").or_else(|| self.text("server-side-encryption.key"));
        let timeout = if call_timeout.is_zero() { Duration::MAX } else { call_timeout };
        Ok(s3::Options {
            bucket: self.bucket,
            endpoint: ("fs.s3a.endpoint", endpoint),
            proxy: ("fs.s3a.proxy.host", self.proxy()?),
            region: ("fs.s3a.endpoint.region", self.text("endpoint.region")),
            has_path_style: Some(self.get("path.style.access")?.unwrap_or(false)),
            credentials: self.credentials()?,
            encryption,
            kms_key: (
                "fs.s3a.encryption.key",
                kms_key.filter(|_| encryption.is_some_and(|it| it != "AES256")),
            ),
            storage_class: (
                "fs.s3a.create.storage.class",
                self.text("create.storage.class").map(|it| it.to_uppercase()),
            ),
            acl: ("fs.s3a.acl.default", self.text("acl.default").map(|name| hyphenated(&name))),
            connect_timeout: timeout,
            request_timeout: timeout,
        })
    }

    fn credentials(&self) -> Result<Credentials, String> {
        let providers = self.text("aws.credentials.provider").unwrap_or_default();
        let mut classes = providers.split(',').map(|class| class.rsplit('.').next().unwrap_or(class).trim());
        let is_known =
            |class: &str| class.is_empty() || KNOWN_PROVIDERS.iter().any(|word| class.contains(word));
        if let Some(class) = classes.find(|class| !is_known(class)) {
            return Err(format!(
                "has `{class}` in `fs.s3a.aws.credentials.provider`, which logchute cannot load; \
                 use `fs.s3a.access.key`, or an AWS profile, which can assume a role"
            ));
        }
        let older = |key: &str| self.config.get(key).filter(|value| !value.is_empty()).cloned();
        let id = self.text("access.key").or_else(|| older("fs.s3n.awsAccessKeyId"));
        let secret = self.text("secret.key").or_else(|| older("fs.s3n.awsSecretAccessKey")).map(Secret);
        let store = self
            .text("security.credential.provider.path")
            .or_else(|| older("hadoop.security.credential.provider.path"));
        match (id, secret) {
            (Some(id), Some(secret)) => {
                Ok(Credentials::Keys { id, secret, token: self.text("session.token").map(Secret) })
            }
            (None, None) if store.is_none() => Ok(Credentials::Chain { profile: None }),
            (None, None) => Err("has its keys in a Hadoop credential provider, which logchute cannot read; \
                                 set `fs.s3a.access.key` and `fs.s3a.secret.key`"
                .into()),
            _ => Err("needs both `fs.s3a.access.key` and `fs.s3a.secret.key`, or neither".into()),
        }
    }

    fn proxy(&self) -> Result<Option<Secret>, String> {
        let Some(host) = self.text("proxy.host") else { return Ok(None) };
        if self.get("proxy.ssl.enabled")? == Some(true) {
            return Err("has `fs.s3a.proxy.ssl.enabled`, and logchute cannot use TLS to a proxy".into());
        }
        let encoded = |key| {
            let text = self.text(key).unwrap_or_default();
            percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC).to_string()
        };
        let login = self
            .text("proxy.username")
            .map(|_| format!("{}:{}@", encoded("proxy.username"), encoded("proxy.password")));
        let port = self.get::<u16>("proxy.port")?.unwrap_or(80);
        Ok(Some(Secret(format!("http://{}{host}:{port}", login.unwrap_or_default()))))
    }
}

/// `BucketOwnerFullControl` becomes `bucket-owner-full-control`.
fn hyphenated(name: &str) -> String {
    let letters = name.char_indices().flat_map(|(at, letter)| {
        (at > 0 && letter.is_ascii_uppercase())
            .then_some('-')
            .into_iter()
            .chain([letter.to_ascii_lowercase()])
    });
    letters.collect()
}
