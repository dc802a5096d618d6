//! `${...}` in values.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::home;
use super::properties::read_within;

/// How deep one key may refer to another, which also ends a cycle.
const MAX_DEPTH: usize = 8;
/// The most references that one value may lead to.
const MAX_REFERENCES: usize = 1000;
/// The most bytes that references may add to a whole file.
const MAX_ADDED_BYTES: usize = 16 << 20;
/// The largest file that `${file:PATH}` reads.
const MAX_SECRET_BYTES: u64 = 1 << 20;

/// Why a value could not be expanded.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unexpanded {
    #[error("the environment variable {0} is not set; set it, or write `${{env:{0}:-default}}`")]
    Variable(String),
    #[error("the property {0} is not set; pass -D{0}=..., or write `${{sys:{0}:-default}}`")]
    Property(String),
    #[error("`${{{0}:...}}` is not supported; pass the value in through `${{env:NAME}}` or `${{file:PATH}}`")]
    Lookup(String),
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: std::io::Error },
    #[error("{path} {fault}; it should hold just the value, as UTF-8 text")]
    NoSecret { path: String, fault: &'static str },
    #[error("its `${{...}}` references form a cycle, or expand beyond all reason")]
    Endless,
}

impl Unexpanded {
    /// Whether another host or user may well have what is missing here.
    pub(crate) fn is_lacking_here(&self) -> bool {
        matches!(self, Self::Variable(_) | Self::Property(_) | Self::Unreadable { .. })
    }

    fn is_absent_file(&self) -> bool {
        matches!(self, Self::Unreadable { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound)
    }
}

/// What `${file:PATH}` has read, so that a flow can be built again as it was. A clone reads anew.
#[derive(Default)]
pub(crate) struct SecretFiles(Mutex<BTreeMap<String, String>>);

impl SecretFiles {
    fn read(&self, path: &str) -> Result<String, Unexpanded> {
        Ok(match self.0.lock().entry(path.to_owned()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(read_secret(path)?).clone(),
        })
    }
}

impl Clone for SecretFiles {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Expands `${env:NAME}`, `${sys:name}`, `${file:PATH}` and `${NAME}`, each with an optional `:-default`.
pub(crate) struct Substitution<'a> {
    keys: BTreeMap<&'a str, &'a str>,
    system: &'a BTreeMap<String, String>,
    files: &'a SecretFiles,
    added_bytes: usize,
    /// The keys of the file that a value has referred to.
    pub(crate) used_keys: Vec<&'a str>,
    pub(crate) last: Expansion,
}

/// What happened as one value was expanded.
#[derive(Default)]
pub(crate) struct Expansion {
    references: usize,
    pub(crate) read_a_file: bool,
    /// The references that meant nothing, and stayed as they were written.
    pub(crate) kept: Vec<String>,
    /// What Java would have given for a `${sys:user.home}`, where that differs.
    pub(crate) javas_home: Option<PathBuf>,
}

impl<'a> Substitution<'a> {
    pub(crate) fn new(
        keys: BTreeMap<&'a str, &'a str>,
        system: &'a BTreeMap<String, String>,
        files: &'a SecretFiles,
    ) -> Self {
        Self { keys, system, files, added_bytes: 0, used_keys: Vec::new(), last: Expansion::default() }
    }

    pub(crate) fn expand(&mut self, value: &str) -> Result<String, Unexpanded> {
        self.last = Expansion::default();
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
            self.last.references += 1;
            if depth == MAX_DEPTH
                || self.last.references > MAX_REFERENCES
                || self.added_bytes > MAX_ADDED_BYTES
            {
                return Err(Unexpanded::Endless);
            }
            out.push_str(before);
            match self.resolve(&after[..end], depth + 1)? {
                Some(value) => {
                    self.added_bytes += value.len();
                    out.push_str(&value);
                }
                // It may be meant for a shell or an SQL template.
                None => {
                    self.last.kept.push(after[..end].to_owned());
                    out.extend(["${", &after[..=end]]);
                }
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
            Some(("file", path)) => match self.files.read(path.trim()) {
                Ok(secret) => {
                    self.last.read_a_file = true;
                    Ok(secret)
                }
                Err(absent) if absent.is_absent_file() => Err(Some(absent)),
                // A default must not stand in for a secret that is there.
                Err(fault) => return Err(fault),
            },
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

    fn system_property(&mut self, name: &str) -> Option<String> {
        self.system.get(name).cloned().or_else(|| match name {
            "user.home" => {
                let own = std::env::home_dir()?;
                self.last.javas_home = home::account_home().filter(|of_account| *of_account != own);
                own.into_os_string().into_string().ok()
            }
            "user.dir" => std::env::current_dir().ok()?.into_os_string().into_string().ok(),
            "user.name" => {
                std::env::var("USER").ok().or_else(|| uzers::get_current_username()?.into_string().ok())
            }
            "java.io.tmpdir" => std::env::temp_dir().into_os_string().into_string().ok(),
            _ => None,
        })
    }
}

/// A file's text, trimmed like any value. References in it are not expanded.
fn read_secret(path: &str) -> Result<String, Unexpanded> {
    let unreadable = |cause| Unexpanded::Unreadable { path: path.into(), cause };
    let no_secret = |fault| Err(Unexpanded::NoSecret { path: path.into(), fault });
    // Opening a pipe could wait for ever.
    if !std::fs::metadata(path).map_err(unreadable)?.is_file() {
        return no_secret("is not a regular file");
    }
    let Some(bytes) = read_within(path.as_ref(), MAX_SECRET_BYTES).map_err(unreadable)? else {
        return no_secret("is larger than 1 MiB");
    };
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => no_secret("is not text"),
        // An empty value would count as unset, and so switch a guard off.
        (text, ..) if text.trim().is_empty() => no_secret("is empty"),
        (text, ..) => Ok(text.trim().to_owned()),
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.find(|c| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    })
}
