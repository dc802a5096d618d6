//! `${...}` in values.

use std::collections::BTreeMap;

/// How deep one key may refer to another, which also ends a cycle.
const MAX_DEPTH: usize = 8;
/// The most references that one value may lead to.
const MAX_REFERENCES: usize = 1000;
/// The most bytes that references may add to a whole file.
const MAX_ADDED_BYTES: usize = 16 << 20;

/// Why a value could not be expanded.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unexpanded {
    #[error("the environment variable {0} is not set; set it, or write `${{env:{0}:-default}}`")]
    Variable(String),
    #[error("the property {0} is not set; pass -D{0}=..., or write `${{sys:{0}:-default}}`")]
    Property(String),
    #[error("`${{{0}:...}}` is not supported; pass the value in through `${{env:NAME}}`")]
    Lookup(String),
    #[error("its `${{...}}` references form a cycle, or expand beyond all reason")]
    Endless,
}

/// Expands `${env:NAME}`, `${sys:name}` and `${NAME}`, each with an optional `:-default`.
pub(crate) struct Substitution<'a> {
    keys: BTreeMap<&'a str, &'a str>,
    system: &'a BTreeMap<String, String>,
    references: usize,
    added_bytes: usize,
    /// The keys of the file that a value has referred to.
    pub(crate) used_keys: Vec<&'a str>,
}

impl<'a> Substitution<'a> {
    pub(crate) fn new(keys: BTreeMap<&'a str, &'a str>, system: &'a BTreeMap<String, String>) -> Self {
        Self { keys, system, references: 0, added_bytes: 0, used_keys: Vec::new() }
    }

    pub(crate) fn expand(&mut self, value: &str) -> Result<String, Unexpanded> {
        self.references = 0;
        self.expand_at(value, 0)
    }

    fn expand_at(&mut self, mut rest: &str, depth: usize) -> Result<String, Unexpanded> {
        let mut out = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                out.extend([before, "${"]);
                rest = after;
                continue;
            }
            let Some(end) = closing_brace(after) else { break };
            self.references += 1;
            if depth == MAX_DEPTH || self.references > MAX_REFERENCES || self.added_bytes > MAX_ADDED_BYTES {
                return Err(Unexpanded::Endless);
            }
            out.push_str(before);
            match self.resolve(&after[..end], depth + 1)? {
                Some(value) => {
                    self.added_bytes += value.len();
                    out.push_str(&value);
                }
                // It may be meant for a shell or an SQL template.
                None => out.extend(["${", &after[..=end]]),
            }
            rest = &after[end + 1..];
        }
        Ok(out + rest)
    }

    fn resolve(&mut self, reference: &str, depth: usize) -> Result<Option<String>, Unexpanded> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(n, d)| (n, Some(d)));
        let name = self.expand_at(name, depth)?;
        let found = match name.split_once(':') {
            Some(("env", name)) => std::env::var(name).map_err(|_| Some(Unexpanded::Variable(name.into()))),
            Some(("sys", name)) => self.system_property(name).ok_or(Some(Unexpanded::Property(name.into()))),
            Some((lookup @ ("java" | "date"), _)) => return Err(Unexpanded::Lookup(lookup.into())),
            _ => match self.keys.get_key_value(name.as_str()) {
                Some((&key, &value)) => {
                    self.used_keys.push(key);
                    Ok(self.expand_at(value.trim(), depth)?)
                }
                None => std::env::var(&name).map_err(|_| None),
            },
        };
        match (found, default) {
            (Ok(value), _) => Ok(Some(value)),
            (Err(_), Some(default)) => self.expand_at(default, depth).map(Some),
            (Err(fault), None) => fault.map_or(Ok(None), Err),
        }
    }

    fn system_property(&self, name: &str) -> Option<String> {
        self.system.get(name).cloned().or_else(|| match name {
            "user.home" => std::env::home_dir()?.into_os_string().into_string().ok(),
            "user.dir" => std::env::current_dir().ok()?.into_os_string().into_string().ok(),
            "user.name" => std::env::var("USER").ok(),
            "java.io.tmpdir" => std::env::temp_dir().into_os_string().into_string().ok(),
            _ => None,
        })
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.find(|c| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    })
}
