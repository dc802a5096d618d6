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

impl Registry {
    /// The reference of every type and key, in Markdown.
    pub fn reference(&self) -> String {
        fmt::from_fn(|f| {
            writeln!(f, "{INTRODUCTION}\n\n## Agent\n\nUnder `AGENT.`:")?;
            table(f, &[AgentSettings::KEYS])?;
            section(f, "Sources", "AGENT.sources.NAME.", SOURCE_KEYS, &self.sources)?;
            section(f, "Interceptors", "AGENT.sources.SOURCE.interceptors.NAME.", &[], &self.interceptors)?;
            section(f, "Channels", "AGENT.channels.NAME.", &[], &self.channels)?;
            section(f, "Sinks", "AGENT.sinks.NAME.", SINK_KEYS, &self.sinks)?;
            writeln!(f, "\n## Sink groups\n\nUnder `AGENT.sinkgroups.NAME.`:")?;
            table(f, GROUP_KEYS)
        })
        .to_string()
    }
}

fn section<T>(
    f: &mut Formatter<'_>,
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
        table(f, kind.keys)?;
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
