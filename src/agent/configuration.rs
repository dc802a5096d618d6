//! A configuration file: its agents, and the lines that belong to none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::unread::{LISTS, likely};
use crate::config::substitute::{Substitution, Unexpanded};
use crate::config::{ConfigError, Context, Properties, Property};

/// A Flume configuration, which may describe several agents.
#[derive(Clone)]
pub struct Configuration {
    file: String,
    properties: Properties,
    system: BTreeMap<String, String>,
}

/// What is wrong with a configuration.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) errors: Vec<ConfigError>,
    pub(super) warnings: Vec<ConfigError>,
    /// Errors that come only from a variable that is not set here.
    pub(super) unset: Vec<ConfigError>,
}

impl Configuration {
    /// Reads a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Ok(Self::new(&path.to_string_lossy(), Properties::load(path)?))
    }

    /// Parses a file's contents. `file` names it in messages.
    pub fn parse(file: &str, contents: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        Ok(Self::new(file, Properties::parse(file, contents.as_ref())?))
    }

    fn new(file: &str, properties: Properties) -> Self {
        Self { file: file.to_owned(), properties, system: BTreeMap::new() }
    }

    /// Adds what `-Dname=value` gives on the command line.
    #[must_use]
    pub fn with_system_properties(self, system: BTreeMap<String, String>) -> Self {
        Self { system, ..self }
    }

    /// The names of the agents that list any component.
    pub fn agents(&self) -> BTreeSet<&str> {
        let keys = self.properties.entries.iter().filter_map(|property| property.key.split_once('.'));
        keys.filter(|(_, rest)| LISTS.contains(rest)).map(|(agent, _)| agent).collect()
    }

    /// The agent called `name`, or else the only one.
    pub(super) fn choose(&self, name: Option<&str>) -> Result<&str, ConfigError> {
        let agents = self.agents();
        let chosen = name.map_or(agents.first().filter(|_| agents.len() == 1), |name| agents.get(name));
        chosen.copied().ok_or_else(|| {
            let all = Vec::from_iter(agents.iter().copied()).join(", ");
            let cause = match name {
                _ if agents.is_empty() => {
                    "no agent is defined; one needs lines such as `a1.channels = c1`".into()
                }
                Some(name) => format!("there is no agent `{name}`; the file defines: {all}"),
                None => format!("choose an agent with --name; the file defines: {all}"),
            };
            ConfigError::new(format!("{}: {cause}", self.file))
        })
    }

    /// The keys of one agent, with `${...}` expanded.
    pub(super) fn context(&self, agent: &str, findings: &mut Findings) -> Context {
        let prefix = format!("{agent}.");
        let own = self.properties.warnings.iter().filter(|warning| warning.message.starts_with(&prefix));
        findings.warnings.extend(own.cloned());
        let mut last: BTreeMap<&str, &Property> = BTreeMap::new();
        for property in self.properties.entries.iter().filter(|property| property.key.starts_with(&prefix)) {
            let earlier = last.insert(&property.key, property);
            if let Some(earlier) = earlier.filter(|earlier| earlier.value.trim() != property.value.trim()) {
                let line = property.location.as_ref().map_or(0, |location| location.line);
                findings
                    .warnings
                    .push(about(earlier, format!("has no effect, since line {line} sets it again")));
            }
        }
        let mut substitution = self.substitution();
        let mut expand = |property: &Property| {
            let value = substitution.expand(&property.value).unwrap_or_else(|cause| {
                let is_unset = matches!(cause, Unexpanded::Variable(_) | Unexpanded::Property(_));
                (if is_unset { &mut findings.unset } else { &mut findings.errors })
                    .push(about(property, cause));
                property.value.clone()
            });
            Property { value, ..property.clone() }
        };
        let properties: Vec<Property> = last.into_values().map(&mut expand).collect();
        let context = Context::with_system(properties, self.system.clone());
        for key in substitution.used_keys {
            context.text(key);
        }
        context.child(agent)
    }

    /// Warnings about the lines that belong to no agent, one for each first word.
    pub(super) fn stray_lines(&self) -> Vec<ConfigError> {
        let agents = self.agents();
        let mut substitution = self.substitution();
        for property in &self.properties.entries {
            // Only the keys that are used matter here; `context` reports the faults.
            drop(substitution.expand(&property.value));
        }
        let used: BTreeSet<&str> = substitution.used_keys.into_iter().collect();
        let mut seen = BTreeSet::new();
        let stray = |property: &Property| {
            let (first, rest) = property.key.split_once('.').unwrap_or((&property.key, ""));
            if used.contains(property.key.as_str()) || (agents.contains(first) && !rest.is_empty()) {
                return None;
            }
            let cause = if LISTS.iter().any(|list| rest.starts_with(list)) {
                let hint = likely(first, agents.iter().copied().take(100))
                    .or(agents.first().copied().filter(|_| agents.len() == 1));
                let hint = hint.map(|agent| format!("; did you mean `{agent}`?")).unwrap_or_default();
                seen.insert(first.to_owned())
                    .then(|| format!("has no effect, since no agent `{first}` lists any component{hint}"))?
            } else {
                "this line is no setting of any agent; a comment starts with `#`".into()
            };
            Some(about(property, cause))
        };
        self.properties.entries.iter().filter_map(stray).collect()
    }

    fn substitution(&self) -> Substitution<'_> {
        let keys =
            self.properties.entries.iter().map(|property| (property.key.as_str(), property.value.as_str()));
        Substitution::new(keys.collect(), &self.system)
    }
}

/// A finding about one line. It shows the key, and never the value, which may be a secret.
pub(super) fn about(property: &Property, cause: impl std::fmt::Display) -> ConfigError {
    let key = &property.key[..property.key.floor_char_boundary(200)];
    ConfigError { location: property.location.clone(), message: format!("{key}: {cause}") }
}
