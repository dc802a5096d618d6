//! Paths into JSON, such as `user.roles[0]` or `$['log.level']`.

use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::text;
use crate::config::Value;

pub(crate) struct Path(Vec<Step>);

enum Step {
    Key(String),
    Index(usize),
}

impl Value for Path {
    fn parse(text: &str) -> Result<Self, String> {
        let mut rest = text.strip_prefix('$').filter(|rest| rest.starts_with(['.', '['])).unwrap_or(text);
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let step;
            (step, rest) = next_step(rest).ok_or_else(|| {
                format!("`{text}` is not the path of one field, such as `user.roles[0]` or `['log.level']`")
            })?;
            steps.push(step);
        }
        Ok(Self(steps))
    }
}

fn next_step(text: &str) -> Option<(Step, &str)> {
    for (open, close) in [("['", "']"), ("[\"", "\"]")] {
        if let Some(quoted) = text.strip_prefix(open) {
            return quoted.split_once(close).map(|(key, rest)| (Step::Key(key.to_owned()), rest));
        }
    }
    if let Some(bracketed) = text.strip_prefix('[') {
        let (index, rest) = bracketed.split_once(']')?;
        return Some((Step::Index(index.parse().ok()?), rest));
    }
    let text = text.strip_prefix('.').unwrap_or(text);
    let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    (!matches!(key, "" | "*")).then(|| (Step::Key(key.to_owned()), rest))
}

impl Path {
    pub(crate) fn find<'j>(&self, json: &'j RawValue) -> Option<&'j RawValue> {
        follow(&self.0, json)
    }
}

fn follow<'j>(steps: &[Step], json: &'j RawValue) -> Option<&'j RawValue> {
    steps.iter().try_fold(json, |json, step| {
        serde_json::Deserializer::from_str(json.get()).deserialize_any(step).ok()?
    })
}

/// An object's members in their order, read once for many lookups.
#[cfg(any(feature = "parquet", feature = "network"))]
#[derive(Default)]
pub(crate) struct Object<'j>(pub Vec<(std::borrow::Cow<'j, str>, &'j RawValue)>);

#[cfg(any(feature = "parquet", feature = "network"))]
impl<'j> Object<'j> {
    /// `None` unless the whole body is one object, in UTF-8.
    pub fn parse(body: &'j [u8]) -> Option<Self> {
        let body = str::from_utf8(body).ok()?;
        let mut json = serde_json::Deserializer::from_str(body.strip_prefix('\u{feff}').unwrap_or(body));
        let object = json.deserialize_map(Self::default()).ok()?;
        json.end().ok().map(|()| object)
    }

    /// The last of a repeated key wins.
    pub fn get(&self, key: &str) -> Option<&'j RawValue> {
        self.0.iter().rfind(|(own, _)| own == key).map(|(_, value)| *value)
    }

    #[cfg(feature = "parquet")]
    pub fn find(&self, path: &Path) -> Option<&'j RawValue> {
        let [Step::Key(key), rest @ ..] = &path.0[..] else { return None };
        follow(rest, self.get(key)?)
    }
}

#[cfg(any(feature = "parquet", feature = "network"))]
impl<'j> Visitor<'j> for Object<'j> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.push((text(key).unwrap_or_default(), value));
        }
        Ok(self)
    }
}

impl<'j> Visitor<'j> for &Step {
    type Value = Option<&'j RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    /// The last of a repeated key wins.
    fn visit_map<A: MapAccess<'j>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = map.next_entry()? {
            if matches!(self, Step::Key(wanted) if text(key).is_some_and(|key| key == *wanted)) {
                found = Some(value);
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'j>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = (None, 0);
        while let Some(item) = items.next_element()? {
            if matches!(self, Step::Index(wanted) if *wanted == index) {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}
