//! The interceptors for bodies that are JSON.

mod path;
mod time;

use std::borrow::Cow;

use serde_json::value::RawValue;

use self::path::Path;
use self::time::TimeFormat;
use super::failures::Failures;
use crate::api::{Environment, Interceptor};
use crate::config::{ConfigError, Context, InterceptorType, Table};
use crate::event::Event;
use crate::java::Zone;

pub(super) const TYPES: &[InterceptorType] = &[
    InterceptorType {
        name: "json_extractor",
        aliases: &[],
        summary: "Copies fields of a JSON body into headers, and a time field into `timestamp`.",
        keys: &[ExtractorSettings::KEYS],
        ignored: &[],
        build: extractor,
    },
    InterceptorType {
        name: "json_filter",
        aliases: &[],
        summary: "Drops the events whose body is not valid JSON.",
        keys: &[Filter::KEYS],
        ignored: &[],
        build: |context, _| Ok(Box::new(Filter::read(context)?)),
    },
];

crate::settings! {
    struct Filter {
        /// Whether to drop valid JSON that is not an object, such as a bare number.
        "objectsOnly" objects_only: bool = "false";
    }
}

crate::settings! {
    struct ExtractorSettings {
        /// For each header to set, the path of its field, such as `user.roles[0]`.
        "headers.*" headers: Table<Path>;
        /// The path of a field that holds the event's time.
        "timeField" time_field: Option<Path>;
        /// How that field is written: `seconds`, `millis`, `micros`, `nanos`, `iso8601`, or a date pattern.
        "timeFormat" time_format: Option<TimeFormat>;
        /// The zone of times that name none; unset, the host's.
        "timeZone" zone: Option<Zone>;
        /// The header that gets the time, in milliseconds since 1970.
        "timeHeader" time_header: String = "timestamp";
        /// Whether to leave a header alone if the event has it.
        "preserveExisting" preserve: bool = "false";
    }
}

/// Checks the whole body, at any depth and without building a tree.
fn parse(body: &[u8]) -> Option<&RawValue> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()
}

/// A string's contents, or another value as it is written. `null` counts as absent.
fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        json if !json.starts_with('"') => Some(json.into()),
        json if !json.contains('\\') => Some(json[1..json.len() - 1].into()),
        json => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
    }
}

impl Interceptor for Filter {
    fn intercept(&self, event: &mut Event) -> bool {
        parse(&event.body).is_some_and(|json| !self.objects_only || json.get().starts_with('{'))
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

struct Extractor {
    fields: Vec<Field>,
    zone: Zone,
    preserve: bool,
    failures: Failures,
}

struct Field {
    header: String,
    path: Path,
    time: Option<TimeFormat>,
}

fn extractor(context: &Context, env: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let settings = ExtractorSettings::read(context)?;
    let copied = settings.headers.0.into_iter().map(|(header, path)| Field { header, path, time: None });
    let mut fields: Vec<Field> = copied.collect();
    match (settings.time_field, settings.time_format) {
        (Some(path), time @ Some(_)) => fields.push(Field { header: settings.time_header, path, time }),
        (Some(_), None) => {
            return Err(context.error("timeFormat", format!("must be set, to {}", TimeFormat::EXPECTED)));
        }
        (None, Some(_)) => return Err(context.error("timeField", "must be set, since `timeFormat` is")),
        (None, None) if fields.is_empty() => {
            return Err(context.error("type", "has nothing to extract; set `headers.NAME` or `timeField`"));
        }
        (None, None) => {}
    }
    let zone = settings.zone.unwrap_or_else(Zone::system);
    Ok(Box::new(Extractor { fields, zone, preserve: settings.preserve, failures: Failures::new(env) }))
}

impl Interceptor for Extractor {
    fn intercept(&self, event: &mut Event) -> bool {
        let Some(json) = parse(&event.body) else {
            self.failures.note("a body is not JSON");
            return true;
        };
        for Field { header, path, time } in &self.fields {
            if self.preserve && event.headers.get(header).is_some() {
                continue;
            }
            let value = match (path.find(json).and_then(text), time) {
                (None, None) => continue,
                (Some(text), None) => Ok(text),
                (None, Some(_)) => Err("the body has no `timeField`".into()),
                (Some(text), Some(time)) => time.millis(&text, &self.zone).map(|at| at.to_string().into()),
            };
            self.failures.set_header(&mut event.headers, header, value.as_deref());
        }
        true
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        let guesses_year =
            |field: &&Field| matches!(&field.time, Some(TimeFormat::Pattern(it)) if !it.has_year());
        Some(self.fields.iter().filter(guesses_year).map(|field| field.header.clone()).collect())
    }
}
