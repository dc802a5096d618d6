//! What to say about the keys that nothing has read.

use std::collections::{BTreeMap, BTreeSet};

use super::configuration::{Findings, about};
use crate::config::{Context, Key, Property};

/// The keys of an agent that list its components.
pub(super) const LISTS: [&str; 4] = ["sources", "channels", "sinks", "sinkgroups"];

/// Keys that people use for one another.
const MIX_UPS: &[&[&str]] = &[&["bind", "host", "hostname"], &["port", "ports"]];
/// A key with one of these in its name guards data.
const GUARDS: &[&str] = &[
    "encrypt",
    "keystore",
    "truststore",
    "kerberos",
    "keytab",
    "password",
    "ipfilter",
    "authorization",
    "credential",
    "apikey",
    "accesskey",
    "secretkey",
    "bearertoken",
];
/// The same, for words that are too short to look for inside others.
const SHORT_GUARDS: &[&str] =
    &["ssl", "tls", "sasl", "auth", "authentication", "jaas", "security", "secret", "token", "bearer"];
/// Without these, a channel deletes what it has retained.
const RETENTION: [&str; 2] = ["retention", "retentionBytes"];

/// What is known about the keys of one component.
#[derive(Default)]
pub(super) struct Scope {
    /// Such as "the `memory` channel". Empty if the type is unknown, and so are its keys.
    pub(super) title: String,
    pub(super) keys: Vec<&'static Key>,
    pub(super) ignored: &'static [(&'static str, &'static str)],
    /// Whether the component got to read all that it wanted.
    pub(super) complete: bool,
}

/// Scopes by their prefix, which ends in a dot.
pub(super) type Scopes = BTreeMap<String, Scope>;

pub(super) fn report(agent: &Context, scopes: &Scopes, findings: &mut Findings) {
    let mut unread = agent.unread();
    unread.sort_by_key(|property| &property.location);
    let mut unlisted = BTreeSet::new();
    for property in unread {
        let mut prefixes = property.key.rmatch_indices('.').map(|(dot, _)| property.key.split_at(dot + 1));
        let Some((scope, prefix, key)) =
            prefixes.find_map(|(prefix, key)| Some((scopes.get(prefix)?, prefix, key)))
        else {
            continue;
        };
        match key.splitn(3, '.').collect::<Vec<_>>()[..] {
            // With no type of its own, it is a slip for a channel that would then be left in the clear, or retain nothing.
            ["channels", name, rest]
                if scope.lists("channels")
                    && (rest.starts_with("encryption.") || RETENTION.contains(&rest))
                    && !agent.keys().any(|key| key == format!("channels.{name}.type")) =>
            {
                let cause =
                    format!("there is no channel `{name}`, and a key that guards data is never ignored");
                findings.errors.push(about(property, cause));
            }
            ["interceptors", name, "type"]
                if scope.lists("interceptors") && property.value.trim().eq_ignore_ascii_case("redact") =>
            {
                let cause = format!(
                    "`{name}` is not listed in `{prefix}interceptors`, so it would take no secret out"
                );
                findings.errors.push(about(property, cause));
            }
            [list, name, _] if scope.lists(list) => {
                if unlisted.insert((prefix, list, name)) {
                    let cause = format!(
                        "`{name}` is not listed in `{prefix}{list}`, so none of its settings has any effect"
                    );
                    findings.warnings.push(about(property, cause));
                }
            }
            _ => scope.judge(property, key, findings),
        }
    }
}

impl Scope {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().flat_map(|key| key.names).copied()
    }

    fn lists(&self, list: &str) -> bool {
        let is_agent = self.names().any(|name| name == "sinkgroups");
        (is_agent && LISTS.contains(&list))
            || (list == "interceptors" && self.names().any(|name| name == list))
    }

    fn judge(&self, property: &Property, key: &str, findings: &mut Findings) {
        let value = property.value.trim();
        if self.title.is_empty() || value.is_empty() {
            return;
        }
        if let Some((_, reason)) = self.ignored.iter().find(|(name, _)| covers(name, key)) {
            return findings.warnings.push(about(property, format!("has no effect: {reason}")));
        }
        if self.names().any(|name| covers(name, key)) {
            if self.complete {
                findings.warnings.push(about(property, "has no effect with the other settings here"));
            }
            return;
        }
        let hint = self.spelling(key).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        let is_guard = guards_data(key) || self.means_retention(key);
        let (list, effect) = match is_guard && !value.eq_ignore_ascii_case("false") {
            true => (&mut findings.errors, "and one that guards data is never ignored"),
            false => (&mut findings.warnings, "so it has no effect"),
        };
        list.push(about(property, format!("{} has no such key, {effect}{hint}", self.title)));
    }

    fn means_retention(&self, key: &str) -> bool {
        self.names().any(|name| RETENTION.contains(&name))
            && (key.to_lowercase().contains("reten") || likely(key, RETENTION).is_some())
    }

    fn spelling(&self, key: &str) -> Option<String> {
        let exact = || self.names().filter(|name| !name.contains('*'));
        let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_lowercase();
        let mixed_up = |name: &&str| MIX_UPS.iter().any(|group| group.contains(name) && group.contains(&key));
        // The right key under a misspelt list or table, such as `source.r1.type`.
        let under_table = || {
            let tables =
                self.names().filter_map(|name| name.strip_suffix(".*").or(self.lists(name).then_some(name)));
            tables.into_iter().find_map(|table| {
                let (dot, _) = key.match_indices('.').nth(table.matches('.').count())?;
                likely(&key[..dot], [table]).map(|table| format!("{table}{}", &key[dot..]))
            })
        };
        let whole = || {
            let misplaced = || exact().find(|name| last(name) == last(key) && last(key) != "type");
            let misspelt_too =
                || exact().find(|name| name.contains('.') && likely(key, [last(name).as_str()]).is_some());
            likely(key, exact()).or_else(misplaced).or_else(misspelt_too).or_else(|| exact().find(mixed_up))
        };
        under_table().or_else(|| whole().map(str::to_owned))
    }
}

/// Whether a declared name, which may hold a `*`, stands for `key`.
fn covers(name: &str, key: &str) -> bool {
    name.split_once('*').map_or(name == key, |(start, end)| key.starts_with(start) && key.ends_with(end))
}

pub(super) fn guards_data(key: &str) -> bool {
    let mut words = String::new();
    for (before, c) in " ".chars().chain(key.chars()).zip(key.chars()) {
        if c.is_uppercase() && before.is_lowercase() {
            words.push('.');
        }
        words.push(c.to_ascii_lowercase());
    }
    let joined = words.replace(['.', '-', '_'], "");
    GUARDS.iter().any(|guard| joined.contains(guard))
        || words.split(['.', '-', '_']).any(|word| SHORT_GUARDS.contains(&word))
}

/// The name that `written` is most likely a slip for.
pub(super) fn likely<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written[..written.floor_char_boundary(100)].to_lowercase();
    let score = |name: &'a str| {
        let start = name[..name.floor_char_boundary(100)].to_lowercase();
        (name, strsim::normalized_damerau_levenshtein(&written, &start))
    };
    let close = names.into_iter().map(score).filter(|(_, score)| *score >= 0.75);
    close.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
}
