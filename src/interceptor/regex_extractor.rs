//! The `regex_extractor` interceptor.

use std::borrow::Cow;

use super::extraction::Misses;
use super::{Built, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Choice, ConfigError, Context, InterceptorType, Key, Words};
use crate::java::{DateError, DatePattern, Regex, Zone};

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "regex_extractor",
    aliases: &["org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"],
    summary: "Copies the groups of a regular expression's first match in the body into headers.",
    keys: &[Settings::KEYS, &[SERIALIZER_KEYS]],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The regular expression to search the body for.
        "regex" regex: Regex;
        /// A label for each group, in order.
        "serializers" serializers: Words;
    }
}

const SERIALIZER_KEYS: Key = Key {
    names: &["serializers.*"],
    default: None,
    optional: false,
    doc: " Under each label: `name`, the header to set; and `type`, which is `default` to copy the group, or \
          `millis` to read it as a time by the date `pattern`, in `timeZone` or else the host's zone.",
};

crate::settings! {
    struct SerializerSettings {
        /// The header to set.
        "name" header: String;
        /// Whether to copy the group, or to read it as a time.
        "type" kind: Kind = "default";
    }
}

crate::settings! {
    struct TimeSettings {
        /// The date pattern, such as `yyyy-MM-dd HH:mm:ss`.
        "pattern" pattern: DatePattern;
        /// The zone of times that name none.
        "timeZone" zone: Option<Zone>;
    }
}

#[derive(Clone, Copy)]
enum Kind {
    PassThrough,
    Millis,
}

impl Choice for Kind {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("default", Self::PassThrough),
        ("millis", Self::Millis),
        ("org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer", Self::PassThrough),
        ("org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer", Self::Millis),
    ];
}

struct Serializer {
    header: String,
    time: Option<(DatePattern, Zone)>,
}

impl Serializer {
    fn read(context: &Context) -> Result<Self, ConfigError> {
        let SerializerSettings { header, kind } = SerializerSettings::read(context)?;
        let Kind::Millis = kind else { return Ok(Self { header, time: None }) };
        let TimeSettings { pattern, zone } = TimeSettings::read(context)?;
        Ok(Self { header, time: Some((pattern, Zone::or_default(zone, context)?)) })
    }

    fn value<'t>(&self, group: &'t [u8]) -> Result<Cow<'t, str>, DateError> {
        let text = String::from_utf8_lossy(group);
        let Some((pattern, zone)) = &self.time else { return Ok(text) };
        Ok(pattern.parse(&text, zone)?.as_millisecond().to_string().into())
    }
}

fn build(context: &Context, env: &Environment) -> Built {
    let Settings { regex, serializers: Words(labels) } = Settings::read(context)?;
    if labels.len() > regex.group_count() {
        let (labels, groups) = (labels.len(), regex.group_count());
        context.warn("serializers", format!("names {labels} groups, but `regex` has {groups}"));
    }
    let serializers = labels.iter().map(|label| Serializer::read(&context.child("serializers").child(label)));
    let serializers: Vec<_> = serializers.collect::<Result<_, _>>()?;
    let guesses_year = |it: &&Serializer| it.time.as_ref().is_some_and(|(pattern, _)| !pattern.has_year());
    let unstable_headers = serializers.iter().filter(guesses_year).map(|it| it.header.clone()).collect();
    let misses = Misses::new(env);
    Ok(per_event(unstable_headers, move |event| {
        let Some(groups) = regex.groups(&event.body)? else { return Ok(Verdict::Keep) };
        for (serializer, group) in serializers.iter().zip(1..) {
            if let Some(value) = groups.get(group).map(|group| serializer.value(group)) {
                misses.set_header(&mut event.headers, &serializer.header, value.as_deref())?;
            }
        }
        Ok(Verdict::Keep)
    }))
}
