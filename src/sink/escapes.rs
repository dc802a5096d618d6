//! The escapes in paths and topics: `%Y`, `%{header}`, `%[localhost]`.

#![cfg_attr(
    not(all(feature = "s3", feature = "kafka", feature = "elasticsearch")),
    allow(dead_code, reason = "each sink uses a part")
)]

use std::fmt::Write;
use std::sync::LazyLock;

use jiff::{Timestamp, ZonedDateTime};
use regex::Regex;

use crate::config::{Choice, ConfigError, Context};
use crate::event::Headers;
use crate::java::{self, Zone};

/// An escape, a `%` that begins none, a slash, or plain text.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%\{[-.[:word:]]+\}|%\[[[:word:]]+\]|%[%[:word:]]?|/|[^%/]+").expect("the pattern is valid")
});

/// The `strftime` pattern that writes a calendar field as Java does, if the letter is one.
fn field_pattern(letter: char) -> Option<String> {
    Some(match letter {
        'c' => "%a %b %-d %H%%3A%M%%3A%S %Y".into(),
        'e' => "%-d".into(),
        'k' => "%-H".into(),
        'l' => "%-I".into(),
        'n' => "%-m".into(),
        same if "aAbBdHIjmMpsSyYz".contains(same) => format!("%{same}"),
        _ => return None,
    })
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Header(String),
    Field(String),
    Millis,
    /// Empty until it is looked up, which may need the network.
    Host(fn() -> String),
}

/// Text with escapes that is not a path, such as a topic.
#[cfg(any(feature = "kafka", feature = "elasticsearch"))]
pub(super) struct Template {
    name: Name,
    clock: Clock,
}

#[cfg(any(feature = "kafka", feature = "elasticsearch"))]
impl Template {
    /// `unknown` is told of letters that stand for nothing.
    pub fn parse(
        text: &str,
        zone: Zone,
        source: TimeSource,
        unknown: impl FnMut(char),
    ) -> Result<Self, String> {
        let [name] =
            Name::parse_path(text, unknown)?.try_into().map_err(|_| "must have no `/` and no `%D`")?;
        Ok(Self { name, clock: Clock { zone, rounding: None, source } })
    }

    /// Fills in `%[localhost]` and its like, which may need the network: call it at the start.
    pub fn look_up_host(&mut self) {
        self.name.look_up_host();
    }

    pub fn needs_time(&self) -> bool {
        self.name.needs_time()
    }

    /// Sets `out` to the text for an event, or says why it has none. A missing header is empty.
    pub fn fill(&self, headers: Headers<'_>, now_millis: i64, out: &mut String) -> Result<(), String> {
        let time = self.name.needs_time().then(|| self.clock.time_of(headers, now_millis)).transpose()?;
        out.clear();
        self.name.render(headers, time.as_ref(), out).map_err(|_| "its time cannot be written".into())
    }
}

/// One name in a path, with its escapes.
#[derive(Clone, Debug, Default)]
pub(super) struct Name(Vec<Piece>);

impl Name {
    /// Splits a path into its names. `unknown` is told of letters that stand for nothing.
    pub fn parse_path(path: &str, mut unknown: impl FnMut(char)) -> Result<Vec<Self>, String> {
        let (mut names, mut pieces) = (Vec::new(), Vec::new());
        let tokens = TOKEN.find_iter(path).map(|token| token.as_str());
        for token in tokens
            .flat_map(|token| if token == "%D" { vec!["%m", "/", "%d", "/", "%y"] } else { vec![token] })
        {
            match *token.as_bytes() {
                [b'/'] => names.push(Self(std::mem::take(&mut pieces))),
                [b'%', b'{', ..] => pieces.push(Piece::Header(token[2..token.len() - 1].into())),
                [b'%', b'[', ..] => pieces.push(Piece::Host(host_detail(&token[2..token.len() - 1])?)),
                [b'%', b'%'] => pieces.push(Piece::Text("%".into())),
                [b'%', b't'] => pieces.push(Piece::Millis),
                [b'%', letter] => match field_pattern(letter.into()) {
                    Some(pattern) => pieces.push(Piece::Field(pattern)),
                    None => unknown(letter.into()),
                },
                _ => pieces.push(Piece::Text(token.into())),
            }
        }
        names.push(Self(pieces));
        Ok(names)
    }

    pub fn look_up_host(&mut self) {
        for piece in &mut self.0 {
            if let Piece::Host(look_up) = piece {
                *piece = Piece::Text(look_up().replace(':', "%3A"));
            }
        }
    }

    pub fn needs_time(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Field(_) | Piece::Millis))
    }

    pub fn has_header(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Header(_)))
    }

    pub fn has_escape(&self) -> bool {
        !self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    /// Appends the name. Header values cannot make it more than one name, nor a name that leads elsewhere.
    pub fn render(
        &self,
        headers: Headers<'_>,
        time: Option<&EventTime>,
        out: &mut String,
    ) -> std::fmt::Result {
        let start = out.len();
        self.render_with(headers, time, out, push_encoded)?;
        if matches!(&out[start..], "." | ".." | ".snapshot" | ".reserved") && self.has_header() {
            out.replace_range(start..=start, "%2E");
        }
        Ok(())
    }

    /// Appends the name, and has `push_header` append the headers' values.
    pub fn render_with(
        &self,
        headers: Headers<'_>,
        time: Option<&EventTime>,
        out: &mut String,
        push_header: impl Fn(&str, &mut String),
    ) -> std::fmt::Result {
        for piece in &self.0 {
            match (piece, time) {
                (Piece::Text(text), _) => out.push_str(text),
                (Piece::Host(_), _) => {}
                (Piece::Header(key), _) => push_header(headers.get(key).unwrap_or_default(), out),
                (Piece::Field(pattern), Some(time)) => write!(out, "{}", time.rounded.strftime(pattern))?,
                (Piece::Millis, Some(time)) => write!(out, "{}", time.millis)?,
                (Piece::Field(_) | Piece::Millis, None) => return Err(std::fmt::Error),
            }
        }
        Ok(())
    }
}

/// Percent-encodes what HDFS refuses in a name, or a shell would stumble on, as Hive does in partition values.
/// XML cannot hold the last two, and S3's answers have the name in them.
fn push_encoded(value: &str, out: &mut String) {
    for next in value.chars() {
        match next {
            '/' | ':' | '\0'..='\x1f' | '\x7f' | '\u{fffe}' | '\u{ffff}' => {
                out.extend(next.encode_utf8(&mut [0; 4]).bytes().map(percent_encoding::percent_encode_byte))
            }
            _ => out.push(next),
        }
    }
}

fn host_detail(key: &str) -> Result<fn() -> String, String> {
    match key.to_ascii_lowercase().as_str() {
        "localhost" => Ok(java::host::name),
        "fqdn" => Ok(java::host::canonical_name),
        "ip" => Ok(|| java::host::address().to_string()),
        _ => Err(format!("`%[{key}]` is not one of `%[localhost]`, `%[IP]` and `%[FQDN]`")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RoundUnit {
    Second,
    Minute,
    Hour,
}

impl Choice for RoundUnit {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("second", Self::Second), ("minute", Self::Minute), ("hour", Self::Hour)];
}

impl RoundUnit {
    /// The rounding to the multiple of this unit that `key` holds.
    pub fn step(self, context: &Context, key: &str, multiple: i32) -> Result<(i8, Self), ConfigError> {
        let most = if self == Self::Hour { 24 } else { 60 };
        let step = i8::try_from(multiple).ok().filter(|step| (1..=most).contains(step));
        step.map(|step| (step, self)).ok_or_else(|| context.error(key, format!("must be from 1 to {most}")))
    }
}

/// The time that an event's escapes show.
pub(super) struct EventTime {
    millis: i64,
    rounded: ZonedDateTime,
}

/// How an event's time is found.
pub(super) struct Clock {
    pub zone: Zone,
    /// A positive step to round down to.
    pub rounding: Option<(i8, RoundUnit)>,
    pub source: TimeSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeSource {
    /// The `timestamp` header, which every event must have.
    Header,
    HeaderOrNow,
    Now,
}

impl Clock {
    /// The event's time, or why it has none.
    pub fn time_of(&self, headers: Headers<'_>, now_millis: i64) -> Result<EventTime, String> {
        let text = headers.get("timestamp").filter(|_| self.source != TimeSource::Now);
        if text.is_none() && self.source != TimeSource::Header {
            return self.at(now_millis).map_err(|error| format!("the clock's time is unusable: {error}"));
        }
        let text = text.ok_or(
            "an escape needs a time, and the event has no `timestamp` header; add the timestamp interceptor",
        )?;
        text.parse().ok().and_then(|millis| self.at(millis).ok()).ok_or_else(|| {
            let shown: String = text.chars().take(40).collect();
            format!("its `timestamp` header, {shown:?}, is not a time in milliseconds since 1970")
        })
    }

    pub fn at(&self, millis: i64) -> Result<EventTime, jiff::Error> {
        let time = Timestamp::from_second(millis.div_euclid(1000))?.to_zoned_datetime(self.zone.0.clone());
        let rounded = match self.rounding {
            None => return Ok(EventTime { millis, rounded: time }),
            Some((step, RoundUnit::Second)) => time.with().second(time.second() / step * step),
            Some((step, RoundUnit::Minute)) => time.with().minute(time.minute() / step * step).second(0),
            Some((step, RoundUnit::Hour)) => time.with().hour(time.hour() / step * step).minute(0).second(0),
        };
        Ok(EventTime { millis, rounded: rounded.build()? })
    }
}
