//! The name of an event's index.

use super::Settings;
use crate::config::{Choice, ConfigError, Context};
use crate::event::Headers;
use crate::sink::escapes::{Template, TimeSource};

const MAX_NAME_BYTES: usize = 255;
/// The fields of Java's date patterns that an escape can stand for.
const DATE_FIELDS: [(&str, &str); 7] =
    [("yyyy", "%Y"), ("yy", "%y"), ("MM", "%m"), ("dd", "%d"), ("DDD", "%j"), ("HH", "%H"), ("mm", "%M")];

/// Whether Flume's `indexName` is followed by a date.
#[derive(Clone, Copy)]
pub(super) struct IsDated(bool);

impl Choice for IsDated {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("time", Self(true)),
        ("simple", Self(false)),
        ("org.apache.flume.sink.elasticsearch.TimeBasedIndexNameBuilder", Self(true)),
        ("org.apache.flume.sink.elasticsearch.SimpleIndexNameBuilder", Self(false)),
    ];
}

pub(super) struct IndexName {
    pub template: Template,
    /// Only the configuration may choose a hidden or a system index.
    may_be_hidden: bool,
}

impl IndexName {
    pub fn read(context: &Context, settings: &Settings) -> Result<Self, ConfigError> {
        let (key, text) = match (&settings.index, &settings.data_stream, &settings.index_prefix) {
            (Some(name), None, None) => ("index", name.clone()),
            (None, Some(name), None) => ("dataStream", name.clone()),
            (None, None, prefix) => {
                let date =
                    settings.is_dated.0.then(|| date_escapes(context, &settings.date_format)).transpose()?;
                ("indexName", format!("{}{}", prefix.as_deref().unwrap_or("flume"), date.unwrap_or_default()))
            }
            _ => {
                return Err(
                    context.error("index", "is one of `index`, `dataStream` and `indexName`; set only one")
                );
            }
        };
        let mut unknown = None;
        let template =
            Template::parse(&text, settings.time_zone.clone(), TimeSource::HeaderOrNow, |letter| {
                unknown = Some(letter)
            });
        let template = template.map_err(|cause| context.error(key, cause))?;
        if let Some(letter) = unknown {
            return Err(context.error(key, format!("has `%{letter}`, which is no escape")));
        }
        // Or else every event would be dead-lettered.
        let (name, sample) = (Self { template, may_be_hidden: text.starts_with('.') }, Headers::default());
        let mut fixed = String::new();
        name.template.fill(sample, 0, &mut fixed).map_err(|cause| context.error(key, cause))?;
        let fixed = format!("{}{fixed}", if text.starts_with('%') { "x" } else { "" });
        name.check(&fixed).map_err(|cause| context.error(key, cause)).map(|()| name)
    }

    /// Sets `out` to the name for an event, or says why it has none.
    pub fn fill(&self, headers: Headers<'_>, now_millis: i64, out: &mut String) -> Result<(), String> {
        self.template.fill(headers, now_millis, out)?;
        if !out.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            *out = out.to_lowercase();
        }
        self.check(out).map_err(|cause| format!("the name of its index {cause}"))
    }

    /// The server's own rules. A name in `<` and `>` would be a formula to it.
    fn check(&self, name: &str) -> Result<(), &'static str> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            Err("must have from 1 to 255 bytes")
        } else if name.contains(|next: char| "\\/*?\"<>| ,#:".contains(next)) {
            Err("may have no space, and none of \\/*?\"<>|,#:")
        } else if name.starts_with(['-', '_', '+']) || name.starts_with('.') && !self.may_be_hidden {
            Err("may not begin with `-`, `_`, `+` or a header's `.`")
        } else {
            Ok(())
        }
    }
}

fn date_escapes(context: &Context, pattern: &str) -> Result<String, ConfigError> {
    let runs = pattern.as_bytes().chunk_by(|one, next| one == next || !one.is_ascii() && !next.is_ascii());
    runs.map(String::from_utf8_lossy).try_fold(String::from("-"), |escapes, run| {
        match DATE_FIELDS.iter().find(|(field, _)| *field == run) {
            Some((_, escape)) => Ok(escapes + escape),
            None if run.chars().all(|next| "-._".contains(next)) => Ok(escapes + &run),
            None => Err(context.error(
                "indexNameBuilder.dateFormat",
                format!("has `{run}`; use yyyy, yy, MM, dd, DDD, HH and mm"),
            )),
        }
    })
}
