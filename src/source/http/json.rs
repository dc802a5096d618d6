//! The JSON handlers: events such as `{"headers": {"key": "value"}, "body": "text"}`, and plain records.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::handler::Refusal;
use super::tidy::tidy;
use crate::api::{Limit, check_event_size};
use crate::event::{Batch, EventRef, HeaderBuf, MAX_HEADER_BYTES};
use crate::json::{self, Object};
use crate::net::MAX_REQUEST_EVENTS;
use crate::source::reading::{Charset, DecodeErrorPolicy, LineFormat};

pub(super) fn events(
    body: &[u8],
    charset: Charset,
    shapes: Shapes,
    batch: &mut Batch,
) -> Result<(), Refusal> {
    let (format, mark_len) = LineFormat { input: charset, ..LineFormat::default() }.after_mark(body);
    let mut decoded = String::new();
    let not_text = || Refusal::bad(format_args!("the body is not valid {}", format.input.name()));
    let bytes = match format.input {
        Charset::UTF_8 => &body[mark_len..],
        other if other.decode(&body[mark_len..], DecodeErrorPolicy::Fail, &mut decoded) => decoded.as_bytes(),
        _ => return Err(not_text()),
    };
    let text = &with_stand_ins(bytes);
    let is_altered = matches!(text, Cow::Owned(_));
    // As in Flume, a sender that asks for UTF-16 has its bodies stored in that.
    let stored_as = Some(charset).filter(|charset| charset.name().starts_with("UTF-16"));
    let mut objects = Objects {
        batch,
        bytes,
        start: 0,
        shapes,
        stored_as,
        headers: HeaderBuf::new(),
        body: Vec::new(),
        outcome: Ok(()),
    };
    let may_be_untidy = shapes == Shapes::Both && !is_altered && text.trim_start().starts_with('[');
    let mut read = objects.read(text);
    let tidied;
    if may_be_untidy && read.as_ref().is_err_and(|strict| strict.is_syntax) {
        // Tidying makes strings of numbers, which would change a record.
        tidied = tidy(text);
        (objects.shapes, objects.bytes) = (Shapes::Events, tidied.as_bytes());
        read = objects.read(&tidied).or(read);
    }
    read.map_err(|Fault { is_syntax, line, column }| {
        if is_altered {
            return not_text();
        }
        let fault = if is_syntax { "invalid" } else { "unexpected" };
        let advice = r#"send objects, or [{"headers": {"key": "value"}, "body": "text"}]"#;
        Refusal::bad(format_args!("{fault} JSON at line {line}, column {column}; {advice}"))
    })?;
    Ok(objects.outcome?)
}

/// The text, with a `?` for each byte that is not UTF-8. Shippers pass such bytes on, and one record's must not cost the rest.
fn with_stand_ins(bytes: &[u8]) -> Cow<'_, str> {
    let pieces = || bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]);
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(pieces().collect()), Cow::Borrowed)
}

/// Where a request is wrong. The library's own message may quote the events, and a refusal is logged.
struct Fault {
    is_syntax: bool,
    line: usize,
    column: usize,
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self { is_syntax: !error.is_data(), line: error.line(), column: error.column() }
    }
}

/// What the objects in a request may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shapes {
    /// Flume's, with `headers` and `body`.
    Events,
    /// Each is the body of an event.
    Records,
    Both,
}

struct Objects<'a> {
    batch: &'a mut Batch,
    /// What was sent. The text that is read has the same length.
    bytes: &'a [u8],
    /// The address of that text.
    start: usize,
    shapes: Shapes,
    stored_as: Option<Charset>,
    headers: HeaderBuf,
    body: Vec<u8>,
    /// The first limit that was passed.
    outcome: Result<(), Limit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Element<'a> {
    #[serde(borrow)]
    headers: Option<Pairs<'a>>,
    #[serde(borrow)]
    body: Option<Text<'a>>,
}

impl Objects<'_> {
    /// The text is one array of objects, or objects that follow each other.
    fn read(&mut self, text: &str) -> Result<(), Fault> {
        self.batch.clear();
        (self.outcome, self.start) = (Ok(()), text.as_ptr().addr());
        let mut reader = serde_json::Deserializer::from_str(text);
        if !text.trim_start().starts_with('{') {
            return Ok(reader.deserialize_seq(self).and_then(|()| reader.end())?);
        }
        let mut objects = reader.into_iter();
        while let Some(object) = objects.next() {
            if self.add(object?).is_none() {
                let lines = text[..objects.byte_offset()].split('\n').zip(1..);
                let (column, line) = lines.last().map_or((0, 1), |(last, number)| (last.len(), number));
                return Err(Fault { is_syntax: false, line, column });
            }
        }
        Ok(())
    }

    /// `None` if it is no object, or is meant for an event and is none.
    fn add(&mut self, object: &RawValue) -> Option<()> {
        let json = Some(object.get()).filter(|json| json.starts_with('{'))?;
        let event = match self.shapes {
            Shapes::Records => None,
            Shapes::Events | Shapes::Both => as_event(json)?,
        };
        let sent = &self.bytes[json.as_ptr().addr() - self.start..][..json.len()];
        let mut body = match &event {
            Some((headers, body)) if sent == json.as_bytes() => {
                self.headers.assign_pairs(&headers.0);
                body.0.as_bytes()
            }
            None if self.shapes != Shapes::Events => {
                self.headers.clear();
                self.body.clear();
                json::push_on_one_line(&mut self.body, sent);
                &self.body
            }
            _ => return None,
        };
        let mut encoded = Vec::new();
        if let Some(charset) = self.stored_as {
            charset.encode(&json::decode(body), &mut encoded);
            body = &encoded;
        }
        let event = EventRef { headers: self.headers.view(), body };
        let (count, limit) = (self.batch.len() as u64 + 1, MAX_REQUEST_EVENTS as u64);
        self.outcome = std::mem::replace(&mut self.outcome, Ok(()))
            .and_then(|()| check_event_size(event))
            .and_then(|()| Limit::check("events in a request", count, limit, "send fewer at once"))
            .map(|()| self.batch.push(event));
        Some(())
    }
}

impl<'de> Visitor<'de> for &mut Objects<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(object) = elements.next_element()? {
            self.add(object).ok_or_else(|| A::Error::custom("this is no event"))?;
        }
        Ok(())
    }
}

/// The headers and body of an object that is an event. `Some(None)` for a record, and `None` for an object that has
/// only an event's keys, and values that do not fit them.
fn as_event(json: &str) -> Option<Option<(Pairs<'_>, Text<'_>)>> {
    if let Ok(Element { headers, body: Some(body) }) = serde_json::from_str(json) {
        return Some(Some((headers.unwrap_or_default(), body)));
    }
    let members = Object::parse(json.as_bytes())?;
    let (headers, body) = (members.get("headers"), members.get("body"));
    let others = || members.0.iter().filter(|(key, _)| key != "headers" && key != "body");
    let has_others = others().next().is_some();
    if members.0.is_empty() || has_others && headers.and(body).is_none() {
        return Some(None);
    }
    let event = || {
        // PHP writes an empty map as an array.
        let headers = headers.filter(|headers| !matches!(headers.get(), "null" | "[]"));
        let headers = headers.map(Pairs::deserialize).transpose().ok()?.unwrap_or_default();
        let body = body.map(Text::deserialize).transpose().ok()?.unwrap_or_default();
        // Flume drops the other members of an event. As headers they are kept.
        let others =
            others().map(|(key, value)| (Text(key.clone()), Text(json::text(value).unwrap_or_default())));
        Some((Pairs(others.chain(headers.0).collect()), body))
    };
    event().map(Some).or(has_others.then_some(None))
}

/// A string; or a number or Boolean as it was written; or nothing, for null.
#[derive(Default)]
struct Text<'a>(Cow<'a, str>);

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(reader)?;
        if raw.get().starts_with(['{', '[']) {
            return Err(D::Error::custom("a string is expected"));
        }
        Ok(Self(json::text(raw).unwrap_or_default()))
    }
}

#[derive(Default)]
struct Pairs<'a>(Vec<(Text<'a>, Text<'a>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of headers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(pair) = entries.next_entry()? {
            if self.0.len() > MAX_HEADER_BYTES / 2 {
                return Err(A::Error::custom("too many headers"));
            }
            self.0.push(pair);
        }
        Ok(self)
    }
}

/// Reads `bytes` as a request's body.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    drop(events(bytes, Charset::UTF_8, Shapes::Both, &mut Batch::new()));
}
