//! Which topics to read. Patterns are matched here, since librdkafka's differ from Java's.

use std::time::{Duration, Instant};

use crate::api::ComponentError;
use crate::config::Value;
use crate::java::Regex;
use crate::kafka::{Member, Topic};

const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

/// Names with commas between.
pub(super) struct Topics(pub Vec<String>);

impl Value for Topics {
    fn parse(text: &str) -> Result<Self, String> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names =
            names.map(|name| Topic::parse(name).map(|topic| topic.0)).collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() { Err("names no topic".into()) } else { Ok(Self(names)) }
    }
}

pub(super) enum Wanted {
    Named(Topics),
    Matching(Regex),
}

#[derive(Default)]
pub(super) struct Subscription {
    topics: Vec<String>,
    checked: Option<Instant>,
}

impl Subscription {
    /// Subscribes, and follows new topics at the given interval.
    pub fn refresh(
        &mut self,
        member: &Member,
        wanted: &Wanted,
        interval: Duration,
    ) -> Result<(), ComponentError> {
        if self.checked.is_some_and(|checked| checked.elapsed() < interval) {
            return Ok(());
        }
        let topics = match wanted {
            Wanted::Named(Topics(names)) => names.clone(),
            Wanted::Matching(pattern) => matching(pattern, member.topics(None)?.into_keys())?,
        };
        if topics != self.topics {
            member.subscribe(&topics)?;
        }
        *self = Self { topics, checked: Some(Instant::now()) };
        Ok(())
    }
}

fn matching(pattern: &Regex, all: impl Iterator<Item = String>) -> Result<Vec<String>, ComponentError> {
    let mut topics = Vec::new();
    for topic in all.filter(|topic| !INTERNAL_TOPICS.contains(&topic.as_str())) {
        if pattern.matches(&topic).map_err(ComponentError::setup)? {
            topics.push(topic);
        }
    }
    Ok(topics)
}
