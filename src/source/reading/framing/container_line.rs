//! One line of a container's log, as a CRI runtime or Docker's `json-file` driver writes it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) const STREAMS: [&str; 2] = ["stdout", "stderr"];

pub(super) struct Part<'a> {
    /// An index into [`STREAMS`].
    pub stream: usize,
    pub millis: i64,
    /// Without a line end.
    pub text: Cow<'a, [u8]>,
    /// Whether it ends the line that the container wrote.
    pub is_last: bool,
    /// The labels and variables that Docker was told to add, as a JSON object.
    pub attrs: &'a str,
}

#[derive(Deserialize)]
struct DockerLine<'a> {
    #[serde(borrow, with = "serde_bytes")]
    log: Cow<'a, [u8]>,
    stream: &'a str,
    time: &'a str,
    #[serde(borrow)]
    attrs: Option<&'a RawValue>,
}

/// It remembers the last second that it has read, since most lines share theirs with the line before.
#[derive(Clone, Default)]
pub(super) struct Parser {
    second: Vec<u8>,
    zone: Vec<u8>,
    millis: i64,
}

impl Parser {
    /// `line` has no line feed. `None` if it is in neither format.
    #[inline]
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Part<'a>> {
        if line.starts_with(b"{") { self.docker(line) } else { self.cri(line) }
    }

    /// A time, the stream, tags with colons between, and the text. The first tag is `F`, or `P` for a part.
    #[inline]
    fn cri<'a>(&mut self, line: &'a [u8]) -> Option<Part<'a>> {
        let (millis, rest) = self.time(line)?;
        let (stream, rest) = match rest.split_first_chunk()? {
            (b" stdout ", rest) => (0, rest),
            (b" stderr ", rest) => (1, rest),
            _ => return None,
        };
        let (is_last, text) = match rest {
            [tag @ (b'F' | b'P'), b' ', text @ ..] => (*tag == b'F', text),
            [tag @ (b'F' | b'P')] | [tag @ (b'F' | b'P'), b':', ..] => {
                (*tag == b'F', memchr::memchr(b' ', rest).map_or(&[][..], |space| &rest[space + 1..]))
            }
            _ => return None,
        };
        Some(Part { stream, millis, text: text.into(), is_last, attrs: "" })
    }

    fn docker<'a>(&mut self, line: &'a [u8]) -> Option<Part<'a>> {
        let DockerLine { log: mut text, stream, time, attrs } = serde_json::from_slice(line).ok()?;
        let stream = STREAMS.iter().position(|name| *name == stream)?;
        let (millis, _) = self.time(time.as_bytes())?;
        let is_last = text.ends_with(b"\n");
        if is_last {
            text.to_mut().pop();
        }
        Some(Part { stream, millis, text, is_last, attrs: attrs.map_or("", RawValue::get) })
    }

    /// The RFC 3339 time that `text` begins with, and what follows it.
    #[inline]
    fn time<'a>(&mut self, text: &'a [u8]) -> Option<(i64, &'a [u8])> {
        let (second, rest) = text.split_first_chunk::<19>()?;
        let digits = rest.strip_prefix(b".").unwrap_or_default();
        let digits = &digits[..digits.iter().take_while(|byte| byte.is_ascii_digit()).count()];
        let rest = if digits.is_empty() { rest } else { &rest[1 + digits.len()..] };
        let (zone, rest) = rest.split_at_checked(if rest.starts_with(b"Z") { 1 } else { 6 })?;
        if self.second != second || self.zone != zone {
            let time: Timestamp = str::from_utf8(&[second, zone].concat()).ok()?.parse().ok()?;
            (self.second, self.zone, self.millis) = (second.to_vec(), zone.to_vec(), time.as_millisecond());
        }
        let fraction =
            digits.iter().zip([100, 10, 1]).map(|(digit, weight)| i64::from(digit - b'0') * weight);
        Some((self.millis + fraction.sum::<i64>(), rest))
    }
}
