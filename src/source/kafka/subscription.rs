//! Which topics to read. Patterns are matched here, since librdkafka's differ from Java's.

use crate::api::{ComponentError, Environment};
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

impl Wanted {
    /// Subscribes to the topics that are wanted now.
    pub fn subscribe(&self, member: &mut Member, env: &Environment) -> Result<(), ComponentError> {
        let topics = match self {
            Self::Named(Topics(names)) => names.clone(),
            Self::Matching(pattern) => matching(pattern, member)?,
        };
        if topics != member.topics {
            member.subscribe(&topics)?;
        }
        if !topics.is_empty() {
            env.stalls.clear(NO_MATCH);
        } else if env.stalls.report(NO_MATCH, NO_MATCH) {
            log::warn!("source {}: {NO_MATCH}", env.name);
        }
        Ok(())
    }
}

fn matching(pattern: &Regex, member: &Member) -> Result<Vec<String>, ComponentError> {
    let mut topics = Vec::new();
    for topic in member.all_topics().inspect_err(|error| member.report_failure(error))? {
        if !INTERNAL_TOPICS.contains(&&*topic) && pattern.matches(&topic).map_err(ComponentError::setup)? {
            topics.push(topic);
        }
    }
    topics.sort();
    Ok(topics)
}
