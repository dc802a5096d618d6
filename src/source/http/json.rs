//! The JSON handler: `[{"headers": {"key": "value"}, "body": "text"}]`.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::handler::Refusal;
use crate::api::{Limit, check_event_size};
use crate::event::{Batch, EventRef, HeaderBuf, MAX_HEADER_BYTES};
use crate::net::MAX_REQUEST_EVENTS;
use crate::source::reading::{Charset, DecodeErrorPolicy, LineFormat};

pub(super) fn events(body: &[u8], charset: Charset, batch: &mut Batch) -> Result<(), Refusal> {
    let (format, mark_len) = LineFormat { input: charset, ..LineFormat::default() }.after_mark(body);
    let mut decoded = String::new();
    let text = match format.input {
        Charset::UTF_8 => str::from_utf8(&body[mark_len..]).ok(),
        other => other.decode(&body[mark_len..], DecodeErrorPolicy::Fail, &mut decoded).then_some(&*decoded),
    };
    let text =
        text.ok_or_else(|| Refusal::bad(format_args!("the body is not valid {}", format.input.name())))?;
    // As in Flume, a sender that asks for UTF-16 has its bodies stored in that.
    let stored_as = Some(charset).filter(|charset| charset.name().starts_with("UTF-16"));
    let mut read = |text: &str| {
        batch.clear();
        let mut reader = serde_json::Deserializer::from_str(text);
        reader
            .deserialize_seq(Array { batch, stored_as })
            .and_then(|within_limits| reader.end().map(|()| within_limits))
    };
    let outcome = read(text).or_else(|strict| match strict.is_syntax() {
        true => read(&tidy(text)).map_err(|_| strict),
        false => Err(strict),
    });
    // The library's own message may quote the events, and this one is logged.
    Ok(outcome.map_err(|error| {
        let (line, column, fault) = (error.line(), error.column(), if error.is_data() { "unexpected" } else { "invalid" });
        Refusal::bad(format_args!(
            r#"{fault} JSON at line {line}, column {column}; send [{{"headers": {{"key": "value"}}, "body": "text"}}]"#
        ))
    })??)
}

struct Array<'a> {
    batch: &'a mut Batch,
    stored_as: Option<Charset>,
}

#[derive(Deserialize)]
struct Element<'a> {
    #[serde(borrow)]
    headers: Option<Pairs<'a>>,
    #[serde(borrow)]
    body: Option<Text<'a>>,
}

impl<'de> Visitor<'de> for Array<'_> {
    type Value = Result<(), Limit>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let (mut headers, mut encoded, mut outcome) = (HeaderBuf::new(), Vec::new(), Ok(()));
        while let Some(element) = elements.next_element::<Element<'de>>()? {
            if element.headers.is_none() && element.body.is_none() {
                return Err(A::Error::custom("an object that is no event would become an empty one"));
            }
            headers.assign_pairs(&element.headers.unwrap_or_default().0);
            let text = element.body.unwrap_or_default().0;
            let mut event = EventRef { headers: headers.view(), body: text.as_bytes() };
            if let Some(charset) = self.stored_as {
                encoded.clear();
                charset.encode(&text, &mut encoded);
                event.body = &encoded;
            }
            let (count, limit) = (self.batch.len() as u64 + 1, MAX_REQUEST_EVENTS as u64);
            outcome = outcome
                .and_then(|()| check_event_size(event))
                .and_then(|()| Limit::check("events in a request", count, limit, "send fewer at once"))
                .map(|()| self.batch.push(event));
        }
        Ok(outcome)
    }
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
        let raw = <&RawValue>::deserialize(reader)?.get();
        Ok(Self(match raw.as_bytes() {
            [b'{' | b'[', ..] => return Err(D::Error::custom("a string is expected")),
            [b'"', ..] if raw.contains('\\') => {
                Cow::Owned(serde_json::from_str(raw).map_err(D::Error::custom)?)
            }
            [b'"', .., b'"'] => Cow::Borrowed(&raw[1..raw.len() - 1]),
            b"null" => Cow::Borrowed(""),
            _ => Cow::Borrowed(raw),
        }))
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

/// Makes JSON of what Flume's parser also takes, and shell scripts send: single quotes, words without
/// quotes, and tabs or line ends inside strings.
fn tidy(mut rest: &str) -> String {
    let is_punctuation = |character: char| character.is_ascii_whitespace() || "[]{}:,".contains(character);
    let mut json = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '"' | '\'' => tidy_string(rest, first, &mut json),
            _ if is_punctuation(first) => {
                json.push(first);
                1
            }
            _ => {
                let word = rest.split(is_punctuation).next().unwrap_or(rest);
                json.push_str(&if word == "null" {
                    word.to_owned()
                } else {
                    serde_json::Value::from(word).to_string()
                });
                word.len()
            }
        };
        rest = &rest[len..];
    }
    json
}

/// Returns the length of the string at the start of `text`.
fn tidy_string(text: &str, quote: char, json: &mut String) -> usize {
    json.push('"');
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == quote => {
                json.push('"');
                return at + 1;
            }
            '\\' => match characters.next() {
                Some((_, '\'')) => json.push('\''),
                escaped => json.extend(['\\'].into_iter().chain(escaped.map(|(_, escaped)| escaped))),
            },
            '"' => json.push_str("\\\""),
            '\0'..' ' => json.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => json.push(character),
        }
    }
    text.len()
}

/// Reads `bytes` as a request's body.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    drop(events(bytes, Charset::UTF_8, &mut Batch::new()));
}
