//! A URL whose path and query have escapes.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

use crate::event::Headers;
use crate::java::Zone;
use crate::sink::escapes::{Clock, Name, TimeSource};

const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_TEXT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
/// Servers refuse far shorter ones.
const MAX_BYTES: usize = 16 << 10;

static ENCODED_BYTE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("%%|%[[:xdigit:]]{2}").expect("the pattern is valid"));

pub(super) struct Target {
    names: Vec<Name>,
    clock: Clock,
}

impl Target {
    /// `None` if the URL has no escapes. A `%` with two hex digits is an encoded byte, as in any URL.
    pub fn parse(url: &str, zone: Zone) -> Result<Option<Self>, String> {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest).split('#').next().unwrap_or_default();
        let target = &rest[rest.find(['/', '?']).unwrap_or(rest.len())..];
        let target = format!(
            "{}{}",
            if target.starts_with('/') { "" } else { "/" },
            utf8_percent_encode(target, IN_TEXT)
        );
        let literal = |found: &regex::Captures<'_>| {
            if &found[0] == "%%" { "%%".into() } else { format!("%{}", &found[0]) }
        };
        let mut unknown = None;
        let names =
            Name::parse_path(&ENCODED_BYTE.replace_all(&target, literal), |letter| unknown = Some(letter))?;
        if !names.iter().any(Name::has_escape) {
            return Ok(None);
        } else if let Some(letter) = unknown {
            return Err(format!("has `%{letter}`, which is no escape"));
        }
        let (target, mut sample) = (
            Self { names, clock: Clock { zone, rounding: None, source: TimeSource::HeaderOrNow } },
            String::new(),
        );
        target.fill(Headers::default(), 0, &mut sample)?;
        if sample.contains(' ') {
            Err("may not have `%c`, which writes spaces".into())
        } else {
            Ok(Some(target))
        }
    }

    pub fn look_up_host(&mut self) {
        self.names.iter_mut().for_each(Name::look_up_host);
    }

    /// Sets `out` to the event's path and query, or says why it has none.
    pub fn fill(&self, headers: Headers<'_>, now_millis: i64, out: &mut String) -> Result<(), String> {
        let time = self
            .names
            .iter()
            .any(Name::needs_time)
            .then(|| self.clock.time_of(headers, now_millis))
            .transpose()?;
        out.clear();
        for name in &self.names[1..] {
            out.push('/');
            let (start, is_in_path) = (out.len(), !out.contains('?'));
            let encode = |value: &str, out: &mut String| out.extend(utf8_percent_encode(value, IN_VALUE));
            name.render_with(headers, time.as_ref(), out, encode)
                .map_err(|_| "its time cannot be written")?;
            // Servers decode the dots before they follow them.
            if is_in_path && name.has_header() && matches!(out[start..].split('?').next(), Some("." | "..")) {
                return Err("a header makes `.` or `..` of a name in its URL".into());
            }
        }
        if out.len() > MAX_BYTES { Err("its headers make its URL longer than 16 KiB".into()) } else { Ok(()) }
    }
}
