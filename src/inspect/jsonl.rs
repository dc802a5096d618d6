//! Events as JSON Lines.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Error;
use crate::api::check_event_size;
use crate::cli::is_unsafe_on_terminal;
use crate::event::{Event, EventRef, HeaderBuf, Headers, MAX_BODY_BYTES, MAX_HEADER_BYTES};

/// The largest event, with every byte escaped.
const MAX_LINE_BYTES: u64 = 6 * (MAX_BODY_BYTES + 2 * MAX_HEADER_BYTES) as u64;

/// Serializes as `headers` and `body`, or `body_base64` if the body is not UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct JsonEvent<'a>(pub EventRef<'a>);

impl Serialize for JsonEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("headers", &JsonHeaders(self.0.headers))?;
        match str::from_utf8(self.0.body) {
            Ok(text) => map.serialize_entry("body", text)?,
            Err(_) => map.serialize_entry("body_base64", &BASE64_STANDARD.encode(self.0.body))?,
        }
        map.end()
    }
}

struct JsonHeaders<'a>(Headers<'a>);

impl Serialize for JsonHeaders<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter())
    }
}

/// Writes one JSON value a line. Nothing in the output can drive a terminal.
#[derive(Debug)]
pub struct JsonLines<W>(pub W);

impl<W: Write> JsonLines<W> {
    /// Writes an event as `import` reads it.
    pub fn event(&mut self, seq: u64, event: EventRef<'_>) -> io::Result<()> {
        #[derive(Serialize)]
        struct Numbered<'a> {
            seq: u64,
            #[serde(flatten)]
            event: JsonEvent<'a>,
        }
        self.value(&Numbered { seq, event: JsonEvent(event) })
    }

    /// Writes any value.
    pub fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut self.0, Harmless))?;
        self.0.write_all(b"\n")
    }
}

/// Escapes the control characters that JSON allows in a string.
struct Harmless;

impl serde_json::ser::Formatter for Harmless {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        let mut written = 0;
        if text.bytes().max() >= Some(0x7f) {
            for (at, character) in text.char_indices().filter(|(_, it)| is_unsafe_on_terminal(*it)) {
                write!(out, "{}\\u{:04x}", &text[written..at], u32::from(character))?;
                written = at + character.len_utf8();
            }
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

/// Reads events from UTF-8, or from UTF-16 with a byte order mark. Blank lines are skipped.
pub(super) struct EventReader<'a> {
    input: Box<dyn BufRead + 'a>,
    buffer: Vec<u8>,
    line: u64,
}

impl<'a> EventReader<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input: Box::new(BufReader::with_capacity(256 << 10, text)), buffer: Vec::new(), line: 0 }
    }

    /// The next event, and the bytes in its line.
    pub fn next(&mut self) -> Result<Option<(Event, u64)>, Error> {
        loop {
            self.buffer.clear();
            self.line += 1;
            let mut line = self.input.by_ref().take(MAX_LINE_BYTES);
            let bytes = line.read_until(b'\n', &mut self.buffer).map_err(Error::Input)? as u64;
            let event = match bytes {
                0 => return Ok(None),
                MAX_LINE_BYTES => Err(format!("it is longer than the limit of {MAX_LINE_BYTES} bytes")),
                _ if self.buffer.trim_ascii().is_empty() => continue,
                _ => parse(self.buffer.trim_ascii_end()),
            };
            let event = event.map_err(|cause| Error::Line { line: self.line, cause, imported: 0 })?;
            return Ok(Some((event, bytes)));
        }
    }
}

/// A misspelt field is refused, since ignoring it would drop what it holds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `body` or `body_base64`")]
struct Line {
    #[serde(rename = "seq")]
    _seq: Option<IgnoredAny>,
    headers: Option<OrderedHeaders>,
    body: Option<String>,
    body_base64: Option<String>,
}

fn parse(line: &[u8]) -> Result<Event, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected one object on each line, such as {"headers":{},"body":"text"}"#.into());
    }
    let line: Line = serde_json::from_slice(line)
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    let body = match (line.body, line.body_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|error| format!("`body_base64` is not Base64: {error}"))?,
        _ => return Err("an event needs exactly one of `body` and `body_base64`".into()),
    };
    let event = Event { headers: line.headers.unwrap_or_default().0, body };
    check_event_size(event.view()).map_err(|limit| limit.to_string())?;
    Ok(event)
}

#[derive(Default)]
struct OrderedHeaders(HeaderBuf);

impl<'de> Deserialize<'de> for OrderedHeaders {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for OrderedHeaders {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        while let Some(pair) = map.next_entry()? {
            if pairs.len() == MAX_HEADER_BYTES / 2 {
                return Err(serde::de::Error::custom("more headers than an event can hold"));
            }
            pairs.push(pair);
        }
        self.0.assign_pairs(&pairs);
        Ok(self)
    }
}
