//! A path that begins with `s3a://`, and Hadoop's `fs.s3a.*` settings for it.

use std::collections::HashMap;
use std::time::Duration;

use super::{Settings, hadoop_config};
use crate::api::{Environment, Sink};
use crate::config::{ConfigError, Context, Secret, Value, choose};
use crate::s3::{self, Bucket, Credentials, Source};
use crate::sink::files::format::Encoder;
use crate::sink::files::objects::{ObjectPlan, ObjectSink, fingerprint, max_bucket_bytes};
use crate::sink::files::plan::Extent;

const ALGORITHMS: &[(&str, &str)] =
    &[("AES256", "AES256"), ("SSE-KMS", "aws:kms"), ("DSSE-KMS", "aws:kms:dsse")];
/// A word in the name of a credentials provider, and where that looks. Those with no sources take Hadoop's own keys.
const PROVIDERS: &[(&str, &[Source])] = &[
    ("SimpleAWS", &[]),
    ("TemporaryAWS", &[]),
    ("Environment", &[Source::Environment]),
    ("Instance", &[Source::Role]),
    ("Container", &[Source::Role]),
    ("Profile", &[Source::Profile]),
    ("WebIdentity", &[Source::WebIdentity]),
    ("Default", &Source::ALL),
];
/// These say who may write, where to, or how safely, and cannot be honoured.
const UNHONOURED: &[&str] = &[
    "endpoint.fips",
    "encryption.context",
    "accesspoint.arn",
    "accesspoint.required",
    "delegation.token.binding",
    "proxy.ssl.enabled",
];
/// The keys with one of these words in them must not be missed.
const GUARD_WORDS: &[&str] =
    &["encryption", "endpoint", "accesspoint", "credential", ".key", "token", "proxy", "acl"];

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
    let is_guard = |key: &str| {
        let is_foreign = key.strip_prefix("fs.s3a.bucket.").is_some_and(|rest| !rest.starts_with(bucket));
        let is_own =
            key.strip_prefix("fs.s3a.").is_some_and(|rest| !is_foreign && !settings.s3a.0.contains_key(rest));
        is_own && GUARD_WORDS.iter().any(|word| key.contains(word))
    };
    let mut config = hadoop_config::load(settings.conf_dir.as_deref(), is_guard).map_err(refuse)?;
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
    fn whole(&self, key: &str) -> Option<String> {
        self.config.get(key).filter(|value| !value.is_empty()).cloned()
    }

    /// The bucket's own setting wins, under whichever of the names.
    fn first_of(&self, keys: &[&str]) -> Option<String> {
        let scopes = [format!("fs.s3a.bucket.{}", self.bucket), "fs.s3a".into()];
        scopes.iter().find_map(|scope| keys.iter().find_map(|key| self.whole(&format!("{scope}.{key}"))))
    }

    fn text(&self, key: &str) -> Option<String> {
        self.first_of(&[key])
    }

    fn get<T: Value>(&self, key: &str) -> Result<Option<T>, String> {
        self.text(key)
            .map(|text| T::parse(&text).map_err(|cause| format!("has `fs.s3a.{key}`, and {cause}")))
            .transpose()
    }

    fn options(&self, call_timeout: Duration) -> Result<s3::Options<'a>, String> {
        let is_set = |key: &&&str| self.text(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        if let Some(key) = UNHONOURED.iter().find(is_set) {
            return Err(format!("has `fs.s3a.{key}`, which logchute cannot honour"));
        }
        let scheme = if self.get("connection.ssl.enabled")? == Some(false) { "http" } else { "https" };
        // That is Hadoop's name for AWS's own endpoint, in whichever region.
        let endpoint = self.text("endpoint").filter(|host| host != "s3.amazonaws.com");
        let endpoint =
            endpoint.map(|it| Secret(if it.contains("://") { it } else { format!("{scheme}://{it}") }));
        let algorithm = self.first_of(&["encryption.algorithm", "server-side-encryption-algorithm"]);
        let encryption = algorithm.map(|name| choose(&name, ALGORITHMS)).transpose();
        let encryption =
            encryption.map_err(|cause| format!("has `fs.s3a.encryption.algorithm`, and {cause}"))?;
        let (uses_kms, kms_key) = (
            encryption.is_some_and(|it| it != "AES256"),
            self.first_of(&["encryption.key", "server-side-encryption.key"]),
        );
        if uses_kms && kms_key.is_none() && self.has_store() {
            return Err("may have its KMS key in a Hadoop credential provider, which logchute cannot read; \
                        set `fs.s3a.encryption.key`"
                .into());
        }
        let timeout = if call_timeout.is_zero() { Duration::MAX } else { call_timeout };
        Ok(s3::Options {
            bucket: self.bucket,
            endpoint: ("fs.s3a.endpoint", endpoint),
            proxy: ("fs.s3a.proxy.host", self.proxy()?),
            region: ("fs.s3a.endpoint.region", self.text("endpoint.region")),
            has_path_style: Some(self.get("path.style.access")?.unwrap_or(false)),
            credentials: self.credentials()?,
            encryption,
            kms_key: ("fs.s3a.encryption.key", kms_key.filter(|_| uses_kms)),
            storage_class: (
                "fs.s3a.create.storage.class",
                self.text("create.storage.class").map(|it| it.to_uppercase()),
            ),
            acl: ("fs.s3a.acl.default", self.text("acl.default").map(|name| hyphenated(&name))),
            connect_timeout: timeout,
            request_timeout: timeout,
        })
    }

    /// Whether keys that are not set here may be in one of Hadoop's credential stores.
    fn has_store(&self) -> bool {
        self.text("security.credential.provider.path")
            .or_else(|| self.whole("hadoop.security.credential.provider.path"))
            .is_some()
    }

    fn credentials(&self) -> Result<Credentials, String> {
        let classes = self.text("aws.credentials.provider").unwrap_or_else(|| "SimpleAWS,Default".into());
        let (mut takes_keys, mut sources) = (false, Vec::new());
        for class in
            classes.split(',').filter_map(|class| class.trim().rsplit('.').next()).filter(|it| !it.is_empty())
        {
            let Some((_, own)) = PROVIDERS.iter().find(|(word, _)| class.contains(word)) else {
                return Err(format!(
                    "has `{class}` in `fs.s3a.aws.credentials.provider`, which logchute cannot load; \
                     use `fs.s3a.access.key`, or an AWS profile with a `credential_process`"
                ));
            };
            takes_keys |= own.is_empty();
            sources.extend(*own);
        }
        let id = self.text("access.key").or_else(|| self.whole("fs.s3n.awsAccessKeyId"));
        let secret = self.text("secret.key").or_else(|| self.whole("fs.s3n.awsSecretAccessKey")).map(Secret);
        match (id, secret) {
            _ if !takes_keys => Ok(Credentials::Chain { profile: None, sources }),
            (Some(id), Some(secret)) => {
                Ok(Credentials::Keys { id, secret, token: self.text("session.token").map(Secret) })
            }
            (None, None) if self.has_store() => {
                Err("has its keys in a Hadoop credential provider, which logchute cannot read; \
                                 set `fs.s3a.access.key` and `fs.s3a.secret.key`"
                    .into())
            }
            (None, None) if !sources.is_empty() => Ok(Credentials::Chain { profile: None, sources }),
            _ => Err("needs both `fs.s3a.access.key` and `fs.s3a.secret.key`".into()),
        }
    }

    fn proxy(&self) -> Result<Option<Secret>, String> {
        let Some(host) = self.text("proxy.host") else { return Ok(None) };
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

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &[(&str, &str)]) -> Result<s3::Options<'static>, String> {
        let config = pairs.iter().map(|(key, value)| (format!("fs.s3a.{key}"), value.to_string())).collect();
        HadoopKeys { config, bucket: "logs" }.options(Duration::ZERO)
    }

    #[test]
    fn a_buckets_own_encryption_wins_under_its_older_name_too() {
        let keys =
            [("encryption.algorithm", "AES256"), ("bucket.logs.server-side-encryption-algorithm", "SSE-KMS")];
        assert_eq!(options(&keys).unwrap().encryption, Some("aws:kms"));
    }

    #[test]
    fn only_the_providers_that_are_listed_give_the_login() {
        let listing = |class| ("aws.credentials.provider", class);
        let keys =
            [("access.key", "made"), ("secret.key", "up"), listing("a.b.InstanceProfileCredentialsProvider")];
        let login = options(&keys).unwrap().credentials;
        assert!(matches!(login, Credentials::Chain { sources, .. } if sources == [Source::Role]));
        assert!(options(&[listing("a.b.SimpleAWSCredentialsProvider")]).is_err());
    }

    #[test]
    fn guards_that_cannot_be_honoured_are_errors() {
        assert!(
            options(&[("endpoint.fips", "true")]).is_err() && options(&[("endpoint.fips", "false")]).is_ok()
        );
        let store = [
            ("access.key", "made"),
            ("secret.key", "up"),
            ("security.credential.provider.path", "jceks://file/a"),
        ];
        assert!(options(&store).is_ok());
        assert!(options(&[&store[..], &[("encryption.algorithm", "SSE-KMS")]].concat()).is_err());
    }
}
