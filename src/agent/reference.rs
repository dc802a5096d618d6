//! The key reference, made from the components' own declarations.

use std::fmt::{self, Formatter};

use super::plan::keys::{AgentSettings, GROUP_KEYS, SINK_KEYS, SOURCE_KEYS};
use super::registry::{Registry, Types};
use crate::config::{ComponentType, Key};

const INTRODUCTION: &str = "\
# Configuration reference

Every component type and key. [agent.md](agent.md) has the syntax. Type names match in any letter case; keys do not.
A `*` in a key stands for a name of your choosing.

`logchute reference` prints this page from the declarations in the code, so make changes there.";

/// The groups of keys that have a heading of their own.
const SHARED: &[(&str, &[Key])] = &[
    #[cfg(feature = "network")]
    ("Connection limits", crate::net::LimitSettings::KEYS),
    #[cfg(feature = "network")]
    ("Sender filter", crate::net::FilterSettings::KEYS),
    #[cfg(feature = "network")]
    ("TLS for servers", crate::tls::ServerSettings::KEYS),
    #[cfg(feature = "tls")]
    ("TLS for clients", crate::tls::ClientSettings::KEYS),
    #[cfg(feature = "tls")]
    ("TLS stores and protocols", crate::tls::SharedSettings::KEYS),
];

/// Each group of keys that has a place on the page, with the title of that place.
type Places = Vec<(String, &'static [Key])>;

impl Registry {
    /// The reference of every type and key, in Markdown.
    pub fn reference(&self) -> String {
        fmt::from_fn(|f| {
            let places = &mut SHARED.iter().map(|(title, keys)| (title.to_string(), *keys)).collect();
            writeln!(f, "{INTRODUCTION}\n\n## Agent\n\nUnder `AGENT.`:")?;
            table(f, &[AgentSettings::KEYS])?;
            section(f, places, "Sources", "AGENT.sources.NAME.", SOURCE_KEYS, &self.sources)?;
            let prefix = "AGENT.sources.SOURCE.interceptors.NAME.";
            section(f, places, "Interceptors", prefix, &[], &self.interceptors)?;
            section(f, places, "Channels", "AGENT.channels.NAME.", &[], &self.channels)?;
            section(f, places, "Sinks", "AGENT.sinks.NAME.", SINK_KEYS, &self.sinks)?;
            writeln!(f, "\n## Sink groups\n\nUnder `AGENT.sinkgroups.NAME.`:")?;
            table(f, GROUP_KEYS)?;
            writeln!(f, "\n## Shared keys\n\nA type that has one of these groups of keys links to it.")?;
            SHARED
                .iter()
                .try_for_each(|(title, keys)| writeln!(f, "\n### {title}").and_then(|()| table(f, &[keys])))
        })
        .to_string()
    }
}

fn section<T>(
    f: &mut Formatter<'_>,
    places: &mut Places,
    title: &str,
    prefix: &str,
    common: &[&[Key]],
    types: &Types<ComponentType<T>>,
) -> fmt::Result {
    let role = types.role;
    let mut sorted = types.all.clone();
    sorted.sort_by_key(|kind| kind.name);
    let links: Vec<String> = sorted.iter().map(|kind| format!("[`{0}`](#{0}-{role})", kind.name)).collect();
    writeln!(f, "\n## {title}\n\nUnder `{prefix}`, `type` is one of {}.", links.join(", "))?;
    if !common.is_empty() {
        writeln!(f, "\nEvery {role} has these keys:")?;
        table(f, common)?;
    }
    for kind in sorted {
        writeln!(f, "\n### `{}` {role}\n\n{}", kind.name, kind.summary.trim())?;
        if !kind.aliases.is_empty() {
            writeln!(f, "\nAlso named {}.", quoted(kind.aliases))?;
        }
        keys_of_type(f, places, &format!("`{}` {role}", kind.name), kind.keys)?;
        if !kind.ignored.is_empty() {
            writeln!(f, "\n| Accepted, with no effect | Why |\n|---|---|")?;
        }
        for alike in kind.ignored.chunk_by(|a, b| a.1 == b.1) {
            let names: Vec<&str> = alike.iter().map(|(name, _)| *name).collect();
            writeln!(f, "| {} | {} |", quoted(&names), cell(alike[0].1))?;
        }
    }
    Ok(())
}

/// Lists the groups that have no place yet, and links to the others. A lone key is not worth a link.
fn keys_of_type(
    f: &mut Formatter<'_>,
    places: &mut Places,
    title: &str,
    groups: &[&'static [Key]],
) -> fmt::Result {
    let (mut own, mut links) = (Vec::new(), Vec::new());
    for &keys in groups {
        let Some((place, _)) = places.iter().find(|(_, placed)| keys.len() > 1 && *placed == keys) else {
            own.push(keys);
            continue;
        };
        let anchor = place.to_lowercase().replace(' ', "-").replace('`', "");
        let names: Vec<&str> = keys.iter().map(|key| key.names[0]).collect();
        links.push(format!("- [{place}](#{anchor}): {}", quoted(&names)));
    }
    table(f, &own)?;
    places.extend(own.into_iter().map(|keys| (title.to_owned(), keys)));
    if links.is_empty() {
        Ok(())
    } else {
        writeln!(f, "\nKeys that it shares with other types:\n\n{}", links.join("\n"))
    }
}

fn table(f: &mut Formatter<'_>, groups: &[&[Key]]) -> fmt::Result {
    let keys = groups.concat();
    if !keys.is_empty() {
        writeln!(f, "\n| Key | Default | Meaning |\n|---|---|---|")?;
    }
    keys.iter().try_for_each(|key| {
        let default = match key.default {
            Some("") => String::new(),
            Some(default) => format!("`{}`", cell(default)),
            None if key.optional => String::new(),
            None => "required".into(),
        };
        writeln!(f, "| {} | {default} | {} |", quoted(key.names), cell(key.doc))
    })
}

fn quoted(names: &[&str]) -> String {
    format!("`{}`", names.join("`, `"))
}

fn cell(text: &str) -> String {
    text.trim().replace('|', "\\|").replace('\n', "\\n")
}
