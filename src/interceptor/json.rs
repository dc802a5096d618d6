//! The interceptors for bodies that are JSON.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::extraction::Misses;
use super::{Built, FilterSettings, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Context, InterceptorType, Table};
use crate::java::Zone;
use crate::json::{Path, TimeFormat, decode, parse, text};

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
        summary: "Rejects the events whose body is not valid JSON.",
        keys: &[JsonFilterSettings::KEYS, FilterSettings::KEYS],
        ignored: &[],
        build: filter,
    },
];

crate::settings! {
    struct JsonFilterSettings {
        /// Whether to reject valid JSON that is not an object, such as a bare number.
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

fn filter(context: &Context, _: &Environment) -> Built {
    const NOT_UTF_8: &str = "the body looks like JSON, but is not UTF-8; set the source's character set";
    let objects_only = JsonFilterSettings::read(context)?.objects_only;
    let filter = FilterSettings::read(context)?;
    Ok(per_event(Vec::new(), move |event| {
        let body = decode(&event.body);
        Ok(match parse(&body).map(RawValue::get) {
            None => filter.reject("the body is not valid JSON"),
            Some(json) if objects_only && !json.starts_with('{') => {
                filter.reject("the body is not an object")
            }
            Some(_) if matches!(body, Cow::Borrowed(_)) => Verdict::Keep,
            // Such an event is never dropped. As a rejected one, it keeps the masks of earlier interceptors.
            Some(_) if filter.dead_letter => filter.reject(NOT_UTF_8),
            Some(_) => Verdict::DeadLetter(NOT_UTF_8.into()),
        })
    }))
}

struct Field {
    header: String,
    path: Path,
    time: Option<TimeFormat>,
}

fn extractor(context: &Context, env: &Environment) -> Built {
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
    let (zone, misses) = (Zone::or_default(settings.zone, context)?, Misses::new(env));
    let guesses_year =
        |field: &&Field| matches!(&field.time, Some(TimeFormat::Pattern(it)) if !it.has_year());
    let unstable_headers = fields.iter().filter(guesses_year).map(|field| field.header.clone()).collect();
    Ok(per_event(unstable_headers, move |event| {
        let body = decode(&event.body);
        let Some(json) = parse(&body) else {
            misses.note("a body is not JSON");
            return Ok(Verdict::Keep);
        };
        for Field { header, path, time } in &fields {
            if settings.preserve && event.headers.get(header).is_some() {
                continue;
            }
            let value = match (path.find(json).and_then(text), time) {
                (None, None) => continue,
                (Some(text), None) => Ok(text),
                (None, Some(_)) => Err("the body has no `timeField`".into()),
                (Some(text), Some(time)) => time.millis(&text, &zone).map(|at| at.to_string().into()),
            };
            misses.set_header(&mut event.headers, header, value.as_deref())?;
        }
        Ok(Verdict::Keep)
    }))
}
