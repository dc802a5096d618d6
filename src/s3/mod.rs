//! A client of S3, and of the stores that speak its protocol, for multipart uploads.

mod client;
mod credentials;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::client::{Client, Error, Upload};
pub(crate) use self::credentials::{Credentials, Source};
use crate::api::ComponentError;
use crate::config::{ConfigError, Context, Secret, Table};
use crate::http::header::HeaderName;
use crate::http::{Endpoint, HeaderValue, Limits};

pub(crate) const MAX_KEY_BYTES: usize = 1024;
/// AWS sends a request for any other region on, or says which it is.
const DEFAULT_REGION: &str = "us-east-1";
const MAX_RESPONSE_BYTES: u64 = 4 << 20;

pub(crate) fn has_scheme(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| ["s3", "s3a", "s3n"].iter().any(|it| it.eq_ignore_ascii_case(scheme)))
}

/// Splits `s3://bucket/directory`. Errors never repeat it, since it may hold a password.
pub(crate) fn split_url(url: &str) -> Result<(&str, &str), &'static str> {
    let (_, rest) =
        url.split_once("://").filter(|_| has_scheme(url)).ok_or("must begin with `s3://` and a bucket")?;
    let (bucket, directory) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.contains([':', '@']) {
        return Err(
            "must have only a bucket's name after `//`; keys and endpoint have settings of their own",
        );
    }
    if bucket.is_empty() || !bucket.chars().all(|next| next.is_ascii_alphanumeric() || "-._".contains(next)) {
        return Err("must have a bucket's name after `//`, with no escapes");
    }
    if directory.split('/').any(|name| matches!(name, "." | "..")) {
        return Err("may not have the names `.` and `..`");
    }
    Ok((bucket, directory.trim_start_matches('/')))
}

/// A value, and the key that holds it.
pub(crate) type Keyed<'a, T> = (&'a str, T);

/// How to reach a bucket, as a sink's settings say. What is unset comes from AWS's variables and files.
pub(crate) struct Options<'a> {
    pub bucket: &'a str,
    pub endpoint: Keyed<'a, Option<Secret>>,
    pub proxy: Keyed<'a, Option<Secret>>,
    pub region: Keyed<'a, Option<String>>,
    /// Whether the bucket's name is in the path, and not in the host's name. Unset, it is at any endpoint but AWS's.
    pub has_path_style: Option<bool>,
    pub credentials: Credentials,
    /// The algorithm, as S3 names it.
    pub encryption: Option<&'static str>,
    pub kms_key: Keyed<'a, Option<String>>,
    pub storage_class: Keyed<'a, Option<String>>,
    pub acl: Keyed<'a, Option<String>>,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
}

pub(crate) struct Bucket {
    name: String,
    endpoint: Endpoint,
    /// Whether AWS's endpoint for the region is meant.
    follows_region: bool,
    has_path_style: bool,
    region: String,
    credentials: Credentials,
    /// Those of new objects.
    headers: Vec<(HeaderName, HeaderValue)>,
    limits: Limits,
}

impl Bucket {
    /// It touches no network.
    pub fn read(context: &Context, options: Options<'_>) -> Result<Self, ConfigError> {
        let Options { bucket: name, endpoint: (key, url), region: (region_key, region), credentials, .. } =
            options;
        let (profile, credentials) = credentials.resolve().map_err(|cause| context.error("type", cause))?;
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let region =
            region.or_else(|| profile.region().map(Into::into)).or_else(|| variable("AWS_DEFAULT_REGION"));
        let region = region.filter(|it| !it.is_empty()).unwrap_or_else(|| DEFAULT_REGION.into());
        if !is_region(&region) {
            return Err(context.error(region_key, format!("`{region}` is not a region, such as `eu-west-1`")));
        }
        let from_outside =
            || variable("AWS_ENDPOINT_URL_S3").or_else(|| profile.endpoint_url().map(Into::into));
        let url = url.or_else(|| from_outside().filter(|it| !it.is_empty()).map(Secret));
        let follows_region = url.is_none();
        let url = url.unwrap_or_else(|| Secret(aws_endpoint(&region)));
        let mut endpoint = Endpoint::read(context, key, &url, &Table(Default::default()))?;
        if url.0.contains('@') || endpoint.uri.path_and_query().is_some_and(|path| path != "/") {
            return Err(context.error(
                key,
                "must have only a scheme, a host and a port, as in `https://s3.example.com:9000`",
            ));
        }
        endpoint.use_proxy(context, options.proxy.0, options.proxy.1.as_ref())?;
        if let Credentials::Keys { secret, token, .. } = &credentials {
            endpoint.hide([secret].into_iter().chain(token).map(|it| it.0.clone()));
        }
        // AWS's certificates cover no name with more dots in it.
        let fits_host =
            name.chars().all(|next| next.is_ascii_lowercase() || next.is_ascii_digit() || next == '-');
        let is_address = endpoint
            .uri
            .host()
            .is_some_and(|host| host.starts_with('[') || host.parse::<std::net::IpAddr>().is_ok());
        let has_path_style = options.has_path_style.unwrap_or(!follows_region) || !fits_host || is_address;
        let mut headers = Vec::new();
        for (header, (key, text)) in [
            ("x-amz-server-side-encryption", ("type", options.encryption.map(Into::into))),
            ("x-amz-server-side-encryption-aws-kms-key-id", options.kms_key),
            ("x-amz-storage-class", options.storage_class),
            ("x-amz-acl", options.acl),
        ] {
            let value =
                text.map(HeaderValue::try_from).transpose().map_err(|cause| context.error(key, cause))?;
            headers.extend(value.map(|value| (HeaderName::from_static(header), value)));
        }
        let Options { connect_timeout, request_timeout, .. } = options;
        let limits = Limits { connect_timeout, request_timeout, max_response_bytes: MAX_RESPONSE_BYTES };
        Ok(Self {
            name: name.into(),
            endpoint,
            follows_region,
            has_path_style,
            region,
            credentials,
            headers,
            limits,
        })
    }

    /// Names the bucket. The endpoint is no part of it, since one store can have many.
    pub fn root(&self) -> String {
        format!("s3://{}", self.name)
    }

    /// Fails unless the store answers, and has the bucket and knows the login.
    pub fn connect(&mut self) -> Result<Client, ComponentError> {
        let client = Client::new(self)?;
        match client.probe() {
            Err(Error::Refused { region: Some(region), .. })
                if region != self.region && is_region(&region) =>
            {
                log::info!("{} is in the region {region}", self.root());
                self.region = region;
                Client::new(self).and_then(|client| Ok(client.probe().map(|()| client)?))
            }
            probed => Ok(probed.map(|()| client)?),
        }
    }

    /// Where requests go, and what their paths begin with.
    fn address(&self) -> Result<(Arc<Endpoint>, String), ComponentError> {
        let origin =
            if self.follows_region { aws_endpoint(&self.region) } else { self.endpoint.origin.clone() };
        let (url, path) = match self.has_path_style {
            true => (origin, format!("/{}", self.name)),
            false => (origin.replacen("://", &format!("://{}.", self.name), 1), String::new()),
        };
        Ok((self.endpoint.moved_to(url.parse().map_err(ComponentError::setup)?).into(), path))
    }
}

fn is_region(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|next| next.is_ascii_alphanumeric() || "-_".contains(next))
}

fn aws_endpoint(region: &str) -> String {
    format!("https://s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(bucket: &str, endpoint: Option<&str>, has_path_style: Option<bool>) -> String {
        let options = Options {
            bucket,
            endpoint: ("endpoint", Some(Secret(endpoint.unwrap_or("https://unused.invalid").into()))),
            proxy: ("proxy", None),
            region: ("region", Some("eu-west-1".into())),
            has_path_style: has_path_style.or(endpoint.is_none().then_some(false)),
            credentials: Credentials::Keys { id: "made".into(), secret: Secret("up".into()), token: None },
            encryption: None,
            kms_key: ("kmsKeyId", None),
            storage_class: ("storageClass", None),
            acl: ("acl", None),
            connect_timeout: Duration::MAX,
            request_timeout: Duration::MAX,
        };
        let bucket = Bucket::read(&Context::new([]), options).unwrap();
        let (endpoint, path) = Bucket { follows_region: endpoint.is_none(), ..bucket }.address().unwrap();
        format!("{}{path}", endpoint.origin)
    }

    #[test]
    fn the_bucket_is_in_the_host_only_where_it_can_be() {
        assert_eq!(address("logs", None, None), "https://logs.s3.eu-west-1.amazonaws.com");
        assert_eq!(address("a.b", None, None), "https://s3.eu-west-1.amazonaws.com/a.b");
        assert_eq!(
            address("logs", Some("http://store.invalid:9000"), None),
            "http://store.invalid:9000/logs"
        );
        assert_eq!(address("logs", Some("http://store.invalid"), Some(false)), "http://logs.store.invalid");
        assert_eq!(address("logs", Some("http://127.0.0.1:9000"), Some(false)), "http://127.0.0.1:9000/logs");
    }
}
