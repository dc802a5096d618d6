//! Which topics to read. Patterns are matched here, since librdkafka's differ from Java's.

use std::time::Instant;

use super::SourceConfig;
use crate::api::ComponentError;
use crate::config::Value;
use crate::java::Regex;
use crate::kafka::{Member, Topic};

const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];
const NO_MATCH: &str = "no topic matches `kafka.topics.regex`; create one, or correct the pattern";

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
    /// Subscribes, and follows new topics.
    pub fn refresh(&mut self, member: &mut Member, config: &SourceConfig) -> Result<(), ComponentError> {
        let (interval, stalls) = (config.client.metadata_age(), &config.env.stalls);
        if self.checked.is_some_and(|checked| checked.elapsed() < interval) {
            return Ok(());
        }
        let topics = match &config.wanted {
            Wanted::Named(Topics(names)) => names.clone(),
            Wanted::Matching(pattern) => {
                matching(pattern, member.all_topics().inspect_err(|error| member.report_failure(error))?)?
            }
        };
        if topics != self.topics {
            member.subscribe(&topics)?;
        }
        if !topics.is_empty() {
            stalls.clear(NO_MATCH);
        } else if stalls.report(NO_MATCH, NO_MATCH) {
            log::warn!("source {}: {NO_MATCH}", config.env.name);
        }
        *self = Self { topics, checked: Some(Instant::now()) };
        Ok(())
    }
}

fn matching(pattern: &Regex, mut all: Vec<String>) -> Result<Vec<String>, ComponentError> {
    let mut topics = Vec::new();
    all.sort();
    for topic in all.into_iter().filter(|topic| !INTERNAL_TOPICS.contains(&topic.as_str())) {
        if pattern.matches(&topic).map_err(ComponentError::setup)? {
            topics.push(topic);
        }
    }
    Ok(topics)
}
