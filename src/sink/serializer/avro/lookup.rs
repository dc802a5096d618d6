//! Finds an event's schema.
//!
//! Senders set the headers. So a URL leads to no other host, and nothing of a file but a schema reaches the
//! output or a message.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::location;
use crate::avro::Schema;
use crate::config::Value;
use crate::sink::serializer::EncodeError;

pub(super) const URL_HEADER: &str = "flume.avro.schema.url";
pub(super) const LITERAL_HEADER: &str = "flume.avro.schema.literal";
const NOT_HERE: &str = "it is not a file on this host; copy the schema here, and set \
                        `serializer.localSchemas.<label>` to the URL, a space and the copy's path";

/// A file that stands for a URL, or a directory that stands for all URLs under one.
#[derive(Debug)]
pub(in crate::sink::serializer) struct LocalCopy {
    /// Without a last `/`.
    url: String,
    path: PathBuf,
}

impl Value for LocalCopy {
    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once(char::is_whitespace) {
            Some((url, path)) if url.contains(':') || url.starts_with('/') => {
                Ok(Self { url: url.trim_end_matches('/').into(), path: path.trim().into() })
            }
            _ => Err("must be a URL, a space and a path: `hdfs://namenode/schemas /etc/schemas`".into()),
        }
    }
}

impl LocalCopy {
    /// The file for `url`, unless that is another URL or leads out of the directory.
    fn file_for(&self, url: &str) -> Option<PathBuf> {
        let rest = match url.strip_prefix(&self.url)? {
            "" => return Some(self.path.clone()),
            rest => location::unescape(rest.strip_prefix('/')?),
        };
        rest.components().all(|part| matches!(part, Component::Normal(_))).then(|| self.path.join(rest))
    }
}

#[derive(Debug)]
pub(in crate::sink::serializer) struct Schemas {
    /// The longest URL first.
    copies: Vec<LocalCopy>,
    /// `schemaURL`, and the schema that it names.
    configured: Option<(String, Arc<Schema>)>,
}

impl Schemas {
    /// Fails if `schema_url` leads to no schema.
    pub fn new(mut copies: Vec<LocalCopy>, schema_url: Option<String>) -> Result<Self, String> {
        copies.sort_by_key(|copy| std::cmp::Reverse(copy.url.len()));
        let mut schemas = Self { copies, configured: None };
        let Some(url) = schema_url else { return Ok(schemas) };
        let path = match schemas.locate(&url) {
            Some((path, _)) => path,
            None if url.contains("://") => return Err(NOT_HERE.into()),
            None => PathBuf::from(&url),
        };
        let shown = path.display();
        let text = location::read(&path).map_err(|cause| format!("cannot read {shown}: {cause}"))?;
        let schema =
            Schema::parse(&text).map_err(|cause| format!("{shown} is not an Avro schema: {cause}"))?;
        schemas.configured = Some((url, Arc::new(schema)));
        Ok(schemas)
    }

    /// Goes by the URL header, else the literal header, else the configuration, as Flume does. The configured
    /// schema never stands in for another URL, since it may differ.
    pub(super) fn find(&self, [url, literal]: [Option<&str>; 2]) -> Result<Arc<Schema>, EncodeError> {
        match (url.map(|url| self.read(url)), literal, &self.configured) {
            (Some(Ok(schema)), ..) => Ok(schema),
            (_, Some(literal), _) => Schema::parse(literal)
                .map(Arc::new)
                .map_err(|cause| EncodeError::Invalid(format!("its Avro schema is not valid: {cause}"))),
            (Some(refused), ..) => refused,
            (None, None, Some((_, schema))) => Ok(Arc::clone(schema)),
            (None, None, None) => Err(EncodeError::Invalid(format!(
                "it has no Avro schema: set the `{LITERAL_HEADER}` or `{URL_HEADER}` header, or `serializer.schemaURL`"
            ))),
        }
    }

    /// The file for a URL, and the configured path that it came from, if any.
    fn locate(&self, url: &str) -> Option<(PathBuf, Option<&Path>)> {
        let copied = self.copies.iter().find_map(|copy| Some((copy.file_for(url)?, Some(&*copy.path))));
        copied.or_else(|| Some((location::local_path(url)?, None)))
    }

    fn read(&self, url: &str) -> Result<Arc<Schema>, EncodeError> {
        if let Some((_, schema)) = self.configured.as_ref().filter(|(configured, _)| configured == url) {
            return Ok(Arc::clone(schema));
        }
        let invalid = |cause: &str| {
            EncodeError::Invalid(format!(
                "cannot read the schema that its `{URL_HEADER}` header names: {cause}"
            ))
        };
        let (path, root) = self.locate(url).ok_or_else(|| invalid(NOT_HERE))?;
        let text = location::read(&path).map_err(|cause| {
            // A sender must not be able to stop the sink by naming a file, but no event is to blame for the setup.
            let is_setup = root.is_some_and(|root| {
                cause.kind() == std::io::ErrorKind::PermissionDenied || root.metadata().is_err()
            });
            if is_setup || location::may_pass(&cause) {
                EncodeError::Outage(format!("cannot read the Avro schema {path:?}: {cause}"))
            } else {
                invalid(&cause.to_string())
            }
        })?;
        Schema::parse(&text).map(Arc::new).map_err(|_| invalid("the file is not an Avro schema"))
    }
}
