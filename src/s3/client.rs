//! The requests of a multipart upload. Its object appears whole when it is completed, and not before.

use std::fmt::Write;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roxmltree::{Document, Node};
use ureq::http::Method;

use super::Bucket;
use super::credentials::Signer;
use crate::api::ComponentError;
use crate::http::header::{CONTENT_LENGTH, ETAG, HeaderName};
use crate::http::{self, Body, HeaderValue, Response, StatusCode};

/// What a signature has encoded, in a query and in a path.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// A batch may take thousands of requests, and a busy store fails some.
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The store may or may not have acted.
    #[error(transparent)]
    Unanswered(#[from] ComponentError),
    #[error("{message}")]
    Refused { status: StatusCode, code: String, region: Option<String>, message: String },
}

impl Error {
    pub fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }

    /// Whether the login is known, and lacks the right.
    pub fn is_forbidden(&self) -> bool {
        self.has_code("AccessDenied") || self.has_code("Forbidden")
    }

    /// Whether the store works, and will not have an object of this name.
    pub fn is_bad_name(&self) -> bool {
        let is_about_name =
            |code: &str| ["Key", "Object", "URI", "Resource"].iter().any(|it| code.contains(it));
        matches!(self, Self::Refused { status: StatusCode::BAD_REQUEST, code, .. } if is_about_name(code))
    }

    fn is_passing(&self) -> bool {
        matches!(self, Self::Refused { status, code, .. }
            if matches!(status.as_u16(), 429 | 500 | 502..=504) || code == "InternalError" || code == "SlowDown")
    }
}

impl From<Error> for ComponentError {
    fn from(error: Error) -> Self {
        if let Error::Unanswered(cause) = error { cause } else { Self::outage(error) }
    }
}

/// A multipart upload, as far as it has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upload {
    pub key: String,
    /// Empty until it has begun.
    pub id: String,
    /// What the store has called each part.
    pub tags: Vec<String>,
    pub bytes: u64,
}

/// Threads may share it.
pub(crate) struct Client {
    http: http::Client,
    signer: Signer,
    bucket: String,
    /// What every path begins with.
    path: String,
    object_headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Default)]
struct Call<'a> {
    /// What it does, for messages.
    action: &'static str,
    method: Method,
    key: &'a str,
    query: &'a [(&'a str, &'a str)],
    headers: &'a [(HeaderName, HeaderValue)],
    body: &'a [u8],
}

impl Client {
    pub(super) fn new(bucket: &Bucket) -> Result<Self, ComponentError> {
        let (endpoint, path) = bucket.address()?;
        let (http, signer) = (http::Client::new(&endpoint, bucket.limits)?, Signer::new(bucket)?);
        Ok(Self { http, signer, bucket: bucket.name.clone(), path, object_headers: bucket.headers.clone() })
    }

    /// A login that may only write passes too.
    pub(super) fn probe(&self) -> Result<(), Error> {
        let query = &[("max-uploads", "1"), ("prefix", "logchute-probe"), ("uploads", "")];
        match self.send(&Call { action: "use", query, ..Call::default() }) {
            Err(error) if error.is_forbidden() || error.has_code("NotImplemented") => Ok(()),
            other => other.map(drop),
        }
    }

    /// Returns the upload's id.
    pub fn begin(&self, key: &str) -> Result<String, Error> {
        let (action, query, headers) = ("begin", &[("uploads", "")], &self.object_headers);
        let call = Call { action, method: Method::POST, key, query, headers, ..Call::default() };
        let (mut answer, mut pauses) = (self.send_once(&call), PAUSES_BEFORE_RETRIES.into_iter());
        while answer.as_ref().is_err_and(Error::is_passing)
            && let Some(pause) = pauses.next()
        {
            std::thread::sleep(pause);
            // The failed request may have begun one.
            answer = self.abort_all(key).and_then(|()| self.send_once(&call));
        }
        self.read(&call, &answer?, |root| text_of(root, "UploadId").map(Into::into))
    }

    /// Returns the part's tag. They are numbered from 1.
    pub fn put_part(
        &self,
        Upload { key, id, .. }: &Upload,
        number: usize,
        body: &[u8],
    ) -> Result<String, Error> {
        let query = &[("partNumber", &*number.to_string()), ("uploadId", id)];
        // A bucket with Object Lock takes no part without it.
        let sum = BASE64_STANDARD.encode(Md5::digest(body)).try_into().expect("Base64 fits a header");
        let headers = &[(HeaderName::from_static("content-md5"), sum)];
        let call = Call { action: "upload", method: Method::PUT, key, query, headers, body };
        let tag = self.send(&call)?.headers().get(ETAG).and_then(|tag| tag.to_str().ok()).map(String::from);
        tag.ok_or_else(|| self.not_understood(&call))
    }

    /// Makes the object appear. To call it again does no harm, but may fail.
    pub fn complete(&self, Upload { key, id, tags, .. }: &Upload) -> Result<(), Error> {
        let mut body = String::from("<CompleteMultipartUpload>");
        for (tag, number) in tags.iter().zip(1..) {
            let tag = tag.replace('&', "&amp;").replace('<', "&lt;");
            write!(body, "<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>")
                .expect("it is a string");
        }
        let (body, query) = (body + "</CompleteMultipartUpload>", &[("uploadId", &**id)]);
        let call =
            Call { action: "finish", method: Method::POST, key, query, headers: &[], body: body.as_bytes() };
        // The status is sent first, so only the whole answer shows success.
        self.read(&call, &self.send(&call)?, |root| {
            root.tag_name().name().starts_with("CompleteMultipartUpload").then_some(())
        })
    }

    /// The object's size, if it exists.
    pub fn size_of(&self, key: &str) -> Result<Option<u64>, Error> {
        let call = Call { action: "look for", method: Method::HEAD, key, ..Call::default() };
        let head = match self.send(&call) {
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => return Ok(None),
            other => other?,
        };
        let size = head.headers().get(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        size.map(Some).ok_or_else(|| self.not_understood(&call))
    }

    /// Discards the unfinished uploads of this key. Where that is not allowed it only warns, since no event depends on it.
    pub fn abort_all(&self, key: &str) -> Result<(), Error> {
        let query = &[("prefix", key), ("uploads", "")];
        let list = Call { action: "list the uploads in", query, ..Call::default() };
        let ids = self.send(&list).and_then(|answer| {
            self.read(&list, &answer, |root| {
                let own = root
                    .children()
                    .filter(|it| it.has_tag_name("Upload") && text_of(*it, "Key") == Some(key));
                Some(Vec::from_iter(own.filter_map(|upload| text_of(upload, "UploadId")).map(String::from)))
            })
        });
        let abort = |id: &String| {
            let query = &[("uploadId", &**id)];
            match self.send(&Call { action: "abort", method: Method::DELETE, key, query, ..Call::default() })
            {
                Err(error) if error.has_code("NoSuchUpload") => Ok(()),
                other => other.map(drop),
            }
        };
        match ids.and_then(|ids| ids.iter().try_for_each(abort)) {
            Err(error @ Error::Refused { .. }) if !error.is_passing() => {
                log::warn!(
                    "{error}; unfinished uploads may be left, which a lifecycle rule of the bucket can remove"
                );
                Ok(())
            }
            other => other,
        }
    }

    fn send(&self, call: &Call<'_>) -> Result<Response<Body>, Error> {
        PAUSES_BEFORE_RETRIES.into_iter().fold(self.send_once(call), |answer, pause| {
            if !answer.as_ref().is_err_and(Error::is_passing) {
                return answer;
            }
            std::thread::sleep(pause);
            self.send_once(call)
        })
    }

    fn send_once(&self, call: &Call<'_>) -> Result<Response<Body>, Error> {
        let slash = if call.key.is_empty() && !self.path.is_empty() { "" } else { "/" };
        let mut target = format!("{}{slash}{}", self.path, utf8_percent_encode(call.key, IN_PATH));
        for ((name, value), separator) in
            call.query.iter().zip(['?'].into_iter().chain(std::iter::repeat('&')))
        {
            write!(target, "{separator}{name}={}", utf8_percent_encode(value, IN_QUERY))
                .expect("it is a string");
        }
        let (mut head, body) = self.http.endpoint.post(call.body).into_parts();
        head.uri = self.http.endpoint.uri_with(&target).map_err(ComponentError::outage)?;
        head.method = call.method.clone();
        head.headers.extend(call.headers.iter().cloned());
        self.signer.sign(&mut head, body)?;
        let answer = self.http.send(&http::Request::from_parts(head, body))?;
        let (Ok(body) | Err(body)) = answer.body();
        let body = String::from_utf8_lossy(body);
        let document = Document::parse(body.trim_start()).ok();
        let error = document.as_ref().map(Document::root_element).filter(|root| root.has_tag_name("Error"));
        if answer.status().is_success() && error.is_none() {
            return Ok(answer);
        }
        // The rest of the body may repeat the request, with its token.
        let [code, message, region] = ["Code", "Message", "Region"].map(|name| text_of(error?, name));
        let (status, header) = (answer.status(), answer.headers().get("x-amz-bucket-region"));
        let code = code.or(status.canonical_reason()).unwrap_or_default();
        let cause =
            self.http.endpoint.quote(format!("{code}: {}", message.unwrap_or(status.as_str())).as_bytes());
        let region = header.and_then(|it| it.to_str().ok()).or(region).map(String::from);
        Err(Error::Refused { status, code: code.into(), region, message: self.failure(call, &cause) })
    }

    fn read<T>(
        &self,
        call: &Call<'_>,
        answer: &Response<Body>,
        read: impl FnOnce(Node<'_, '_>) -> Option<T>,
    ) -> Result<T, Error> {
        let text = answer.body().as_ref().ok().and_then(|body| str::from_utf8(body).ok());
        let document = text.and_then(|text| Document::parse(text.trim_start()).ok());
        document.and_then(|it| read(it.root_element())).ok_or_else(|| self.not_understood(call))
    }

    fn not_understood(&self, call: &Call<'_>) -> Error {
        ComponentError::outage(self.failure(call, "the answer is cut short, or is not one of S3")).into()
    }

    fn failure(&self, Call { action, key, .. }: &Call<'_>, cause: &str) -> String {
        format!("cannot {action} s3://{}/{key} at {}: {cause}", self.bucket, self.http.endpoint.origin)
    }
}

fn text_of<'a>(parent: Node<'a, '_>, name: &str) -> Option<&'a str> {
    parent.children().find(|child| child.has_tag_name(name))?.text()
}
