//! The handlers, which find the events in a request.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;

use super::json::{self, Shapes};
use crate::api::{Limit, check_event_size};
use crate::config::{Choice, Value};
use crate::event::{Batch, EventRef, HeaderBuf, MAX_BODY_BYTES};
use crate::net::MAX_REQUEST_BYTES;
use crate::plugin::OrJava;
use crate::source::reading::Charset;

crate::settings! {
    pub(super) struct Handler {
        /// `json` for JSON objects, in an array or one on each line, which are events if they have `headers` and `body`
        /// and otherwise bodies; `records` to take all for bodies; or `blob` for one event whose headers are
        /// the query's parameters. Flume's classes `JSONHandler`, `BLOBHandler` and `BlobHandler` mean these, and
        /// any other class is run in Java.
        "handler" kind: OrJava<Kind> = "json";
        /// Parameters, separated by commas, without which a blob is refused.
        "handler.mandatoryParameters" mandatory: Option<String>;
        /// The most bytes in a request's body, once unpacked; a longer one is refused. Unset, the most that an
        /// event can hold.
        "handler.maxBlobLength" max_bytes: Option<NonZeroUsize>;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Json,
    Records,
    Blob,
    /// The one that came with Flume's Solr sink, which also keeps the content type.
    TypedBlob,
}

impl Choice for Kind {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("json", Self::Json),
        ("records", Self::Records),
        ("blob", Self::Blob),
        ("org.apache.flume.source.http.JSONHandler", Self::Json),
        ("org.apache.flume.source.http.BLOBHandler", Self::Blob),
        ("org.apache.flume.sink.solr.morphline.BlobHandler", Self::TypedBlob),
    ];
}

/// Why a request gets no 200.
#[derive(Debug)]
pub(super) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }
}

impl From<Limit> for Refusal {
    fn from(limit: Limit) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, limit.to_string())
    }
}

impl Handler {
    pub fn max_bytes(&self) -> usize {
        let is_one_event = matches!(self.kind, OrJava::BuiltIn(Kind::Blob | Kind::TypedBlob));
        let most = if is_one_event { MAX_BODY_BYTES } else { MAX_REQUEST_BYTES };
        self.max_bytes.map_or(most, |set| set.get().min(most))
    }

    pub fn events(&self, head: &Parts, body: &[u8], batch: &mut Batch) -> Result<(), Refusal> {
        let content_type =
            head.headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if let OrJava::BuiltIn(kind @ (Kind::Json | Kind::Records)) = self.kind {
            let shapes = if kind == Kind::Json { Shapes::Both } else { Shapes::Records };
            return json::events(body, charset(&content_type.unwrap_or_default())?, shapes, batch);
        }
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let mut pairs: Vec<(Cow<str>, Cow<str>)> = query.collect();
        pairs.extend(
            content_type
                .filter(|_| self.kind == OrJava::BuiltIn(Kind::TypedBlob))
                .map(|text| ("Content-Type".into(), text)),
        );
        // Of a repeated parameter, the first counts.
        let headers: HeaderBuf = pairs.into_iter().rev().collect();
        let mut mandatory = self.mandatory.iter().flat_map(|names| names.split(',')).map(str::trim);
        if let Some(name) = mandatory.find(|name| !name.is_empty() && headers.get(name).is_none()) {
            return Err(Refusal::bad(format_args!("the query needs the parameter `{name}`")));
        }
        let event = EventRef { headers: headers.view(), body };
        check_event_size(event)?;
        batch.push(event);
        Ok(())
    }
}

fn charset(content_type: &str) -> Result<Charset, Refusal> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let Some((_, name)) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset")) else {
        return Ok(Charset::UTF_8);
    };
    Charset::parse(name.trim().trim_matches('"')).map_err(|_| {
        Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the charset is not supported; use UTF-8".into())
    })
}
