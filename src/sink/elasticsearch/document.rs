//! An event as a JSON document.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use crate::config::Choice;
use crate::event::EventRef;
use crate::json::{self, Object, push_string};

/// Headers that Flume's Logstash layout repeats at the top, and their names there.
const PROMOTED: [(&str, &str); 4] =
    [("source", "@source"), ("type", "@type"), ("host", "@source_host"), ("src_path", "@source_path")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Logstash,
    Dynamic,
    Json,
}

impl Choice for Layout {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("logstash", Self::Logstash),
        ("dynamic", Self::Dynamic),
        ("json", Self::Json),
        ("org.apache.flume.sink.elasticsearch.ElasticSearchLogStashEventSerializer", Self::Logstash),
        ("org.apache.flume.sink.elasticsearch.ElasticSearchDynamicSerializer", Self::Dynamic),
    ];
}

/// The members of an object, on one line.
struct Members<'a>(&'a mut Vec<u8>);

impl Members<'_> {
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.0.extend((self.0.last() != Some(&b'{')).then_some(b','));
        push_string(self.0, key);
        self.0.push(b':');
        self.0
    }

    /// As in Flume, text that is a JSON object becomes one.
    fn text_or_object(&mut self, key: &str, text: &str) {
        match Some(text).filter(|text| text.trim_start().starts_with('{')).and_then(json::parse) {
            Some(object) => json::push_on_one_line(self.key(key), object.get().as_bytes()),
            None => push_string(self.key(key), text),
        }
    }

    /// A body that is not UTF-8 can be searched as well as may be, and is kept whole beside that.
    fn body(&mut self, key: &str, body: &[u8]) {
        match str::from_utf8(body) {
            Ok(text) => self.text_or_object(key, text),
            Err(_) => {
                push_string(self.key(key), &String::from_utf8_lossy(body));
                push_string(self.key(&format!("{key}_base64")), &BASE64_STANDARD.encode(body));
            }
        }
    }
}

impl Layout {
    /// Appends the document. `time` is its `@timestamp`, unless the event has that field of its own.
    pub fn write(self, event: EventRef<'_>, time: Timestamp, out: &mut Vec<u8>) {
        out.push(b'{');
        let (mut members, mut has_time, mut fields) = (Members(out), false, "@fields");
        match self {
            Self::Logstash => {
                members.body("@message", event.body);
                for (header, key) in PROMOTED {
                    let value = event.headers.get(header).filter(|it| !it.trim().is_empty());
                    value.into_iter().for_each(|value| members.text_or_object(key, value));
                }
            }
            Self::Dynamic => {
                members.body("body", event.body);
                for (key, value) in event.headers.iter() {
                    members.text_or_object(if key == "body" { "body_header" } else { key }, value);
                }
                has_time = event.headers.get("@timestamp").is_some();
            }
            Self::Json => match Object::parse(event.body) {
                Some(object) => {
                    object.0.iter().for_each(|(key, value)| {
                        json::push_on_one_line(members.key(key), value.get().as_bytes())
                    });
                    has_time = object.get("@timestamp").is_some();
                    fields = object.get(fields).map_or(fields, |_| "@headers");
                }
                None => members.body("message", event.body),
            },
        }
        if !has_time {
            push_string(members.key("@timestamp"), &time.to_string());
        }
        if self != Self::Dynamic && !event.headers.is_empty() {
            members.key(fields).push(b'{');
            event.headers.iter().for_each(|(key, value)| members.text_or_object(key, value));
            members.0.push(b'}');
        }
        out.push(b'}');
    }
}
