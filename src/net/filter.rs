//! `ipFilter`: which senders may connect.

use std::net::IpAddr;

use ipnet::IpNet;
use regex::{Regex, RegexBuilder};

use super::host_name;
use crate::config::{ConfigError, Context, Value};
use crate::settings;

settings! {
    pub(crate) struct FilterSettings {
        /// Whether `ipFilterRules` apply.
        "ipFilter" enabled: bool = "false";
        /// Rules separated by commas, such as `allow:ip:10.1.*,allow:ip:10.2.0.0/16,allow:name:localhost,deny:ip:*`.
        /// The first that matches decides. A sender that none matches is allowed.
        "ipFilterRules" rules: Option<IpFilter>;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct IpFilter(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    allows: bool,
    senders: Senders,
    /// As it was written.
    pattern: String,
}

#[derive(Clone, Debug)]
enum Senders {
    Network(IpNet),
    Address(Regex),
    Name(Regex),
    ThisHost,
}

impl IpFilter {
    pub fn read(context: &Context) -> Result<Self, ConfigError> {
        let warning = match FilterSettings::read(context)? {
            FilterSettings { enabled: false, rules: None } => return Ok(Self::default()),
            FilterSettings { rules: None, .. } => {
                return Err(context.error("ipFilterRules", "must be set, since `ipFilter` is on"));
            }
            FilterSettings { enabled: false, .. } => "every sender is allowed, since `ipFilter` is not on",
            FilterSettings { rules: Some(filter), .. } if filter.0.iter().any(|rule| !rule.allows) => {
                return Ok(filter);
            }
            _ => "every sender is allowed, since no rule denies; end the rules with `deny:ip:*`",
        };
        context.warn("ipFilterRules", warning);
        Ok(Self::default())
    }

    /// Narrows `everyone` to those whom it lets in at the most, in its rules' own patterns. `None` for nobody.
    pub(super) fn describe(&self, everyone: String) -> Option<String> {
        let last = self.0.iter().position(|rule| rule.pattern == "*").unwrap_or(self.0.len());
        let denies_rest = self.0.get(last).is_some_and(|rule| !rule.allows);
        let exceptions = self.0[..last].iter().filter(|rule| rule.allows == denies_rest);
        let patterns = exceptions.map(|rule| &*rule.pattern).collect::<Vec<_>>().join(" or ");
        match (denies_rest, patterns.is_empty()) {
            (true, true) => None,
            (true, false) => Some(format!("{everyone} from {patterns}")),
            (false, true) => Some(everyone),
            (false, false) => Some(format!("{everyone}, except from {patterns}")),
        }
    }

    /// Whether [`allows`](Self::allows) may wait for the name service.
    pub fn looks_up_names(&self) -> bool {
        self.0.iter().any(|rule| matches!(rule.senders, Senders::Name(_)))
    }

    /// Whether `peer` may send to this host's address `local`.
    pub fn allows(&self, peer: IpAddr, local: IpAddr) -> bool {
        let matches = |rule: &&Rule| match &rule.senders {
            Senders::Network(network) => network.contains(&peer),
            Senders::Address(pattern) => {
                pattern.is_match(&peer.to_string()) || pattern.is_match(&in_full(peer))
            }
            Senders::Name(pattern) => pattern.is_match(&host_name(peer)),
            Senders::ThisHost => peer == local || peer.is_loopback(),
        };
        self.0.iter().find(matches).is_none_or(|rule| rule.allows)
    }
}

/// Java writes all eight groups of an IPv6 address.
fn in_full(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|group| format!("{group:x}")).join(":"),
    }
}

impl Value for IpFilter {
    fn parse(text: &str) -> Result<Self, String> {
        let rules = text.split(',').map(str::trim).filter(|rule| !rule.is_empty()).map(|rule| {
            parse_rule(rule).ok_or_else(|| {
                format!("`{rule}` is not a rule such as `allow:ip:10.1.*` or `deny:name:*.example.com`")
            })
        });
        rules.collect::<Result<_, _>>().map(Self)
    }
}

fn parse_rule(text: &str) -> Option<Rule> {
    let mut parts = text.splitn(3, ':').map(str::trim);
    let allows = crate::config::choose(parts.next()?, &[("allow", true), ("deny", false)]).ok()?;
    let (kind, pattern) = (parts.next()?, parts.next()?);
    let senders = match (kind, pattern) {
        // Rules that lack a comma between them would otherwise match nobody, and so allow all.
        (_, pattern) if pattern.is_empty() || pattern.contains([' ', '\t', ';', '#', '"']) => return None,
        ("ip", network) if network.contains('/') => Senders::Network(network.parse().ok()?),
        ("ip", pattern) => Senders::Address(wildcard(pattern)?),
        ("name", "localhost") => Senders::ThisHost,
        ("name", pattern) => Senders::Name(wildcard(pattern)?),
        _ => return None,
    };
    Some(Rule { allows, senders, pattern: pattern.to_owned() })
}

/// As in Flume, what is neither a dot nor a wildcard keeps its meaning in a regular expression.
fn wildcard(pattern: &str) -> Option<Regex> {
    let expression = pattern.replace('.', r"\.").replace('*', ".*").replace('?', ".");
    RegexBuilder::new(&format!("^(?:{expression})$")).case_insensitive(true).build().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rules: &str, peer: &str) -> bool {
        IpFilter::parse(rules).unwrap().allows(peer.parse().unwrap(), [192, 0, 2, 1].into())
    }

    #[test]
    fn the_first_rule_that_matches_decides() {
        let rules =
            "deny:ip:10.1.1.?, allow:ip:10.1.*, allow:ip:10.2.0.0/15, allow:name:localhost, deny:ip:*";
        for peer in ["10.1.1.10", "10.3.9.9", "127.0.0.1", "::1", "192.0.2.1"] {
            assert!(allows(rules, peer), "{peer}");
        }
        for peer in ["10.1.1.1", "10.11.0.1", "110.1.0.1", "10.4.0.0", "2001:db8::1"] {
            assert!(!allows(rules, peer), "{peer}");
        }
        assert!(allows("deny:ip:10.*", "192.0.2.7"));
    }

    #[test]
    fn ipv6_matches_in_either_spelling() {
        assert!(!allows("deny:ip:2001:db8:0:0:*", "2001:db8::1"));
        assert!(!allows("deny:ip:2001:DB8::1", "2001:db8::1"));
    }

    #[test]
    fn a_mistyped_rule_is_refused() {
        for rules in ["deny:*", "block:ip:*", "deny:ip:", "allow:ip:10.* deny:ip:*", "deny:ip:10.0.0.0/33"] {
            assert!(IpFilter::parse(rules).is_err(), "{rules}");
        }
    }
}
