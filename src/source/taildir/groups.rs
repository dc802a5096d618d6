//! File groups: which names are followed, and the headers of their events.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Settings;
use super::wildcards::DirPattern;
use crate::config::{ConfigError, Context};
use crate::event::HeaderBuf;
use crate::fs::FileSystem;
use crate::java::Regex;
use crate::source::reading::{absolute, warn_if_missing};

pub(super) struct Groups {
    /// The patterns in each directory, each with the number of its group.
    patterns: BTreeMap<PathBuf, Vec<(usize, Regex)>>,
    /// The groups whose directories have wildcards, in order, each with its number and the text of its directory.
    wild: Vec<(usize, PathBuf, DirPattern, Regex)>,
    headers: Vec<HeaderBuf>,
    /// Further directories that rotated files are moved to.
    pub archive_dirs: Vec<PathBuf>,
}

impl Groups {
    pub fn new(settings: &Settings, context: &Context, fs: &dyn FileSystem) -> Result<Self, ConfigError> {
        let archive_dirs = settings.archive_dirs.iter().flat_map(|dirs| &dirs.0);
        let archive_dirs = archive_dirs.map(|dir| absolute(fs, dir.as_ref(), context, "archiveDirs"));
        let archive_dirs = archive_dirs.collect::<Result<_, _>>()?;
        let mut groups =
            Self { patterns: BTreeMap::new(), wild: Vec::new(), headers: Vec::new(), archive_dirs };
        for (number, name) in settings.groups.0.iter().enumerate() {
            let key = format!("filegroups.{name}");
            let path = settings.patterns.0.get(name);
            let path = path.ok_or_else(|| context.error(&key, "must be set, since `filegroups` names it"))?;
            let (dir, pattern) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let pattern = compile(pattern).map_err(|cause| context.error(&key, cause))?;
            // The working directory is not the user's text, so a star in it is no wildcard.
            let fixed = if dir.starts_with('/') {
                0
            } else {
                absolute(fs, "".as_ref(), context, &key)?.iter().count()
            };
            let dir = absolute(fs, dir.as_ref(), context, &key)?;
            let wildcards = DirPattern::parse(&dir, fixed).map_err(|cause| context.error(&key, cause))?;
            warn_if_missing(fs, wildcards.as_ref().map_or(&dir, |wildcards| &wildcards.root), context, &key);
            if dir.iter().skip(fixed).any(|name| name.as_bytes().ends_with(b".*")) {
                context.warn(&key, "has `.*` in its directory, where `*` alone stands for any text");
            }
            if resembles_glob(pattern.as_str()) {
                let hint = "is a regular expression, in which `.*` stands for any text, and `*` does not";
                context.warn(&key, hint);
            }
            match wildcards {
                Some(wildcards) => groups.wild.push((number, dir, wildcards, pattern)),
                None => groups.patterns.entry(dir).or_default().push((number, pattern)),
            }
            let headers =
                settings.headers.0.iter().filter_map(|(key, value)| Some((header_of(key, name)?, value)));
            groups.headers.push(headers.collect());
        }
        warn_of_unlisted(settings, context);
        Ok(groups)
    }

    pub fn wildcards(&self) -> impl Iterator<Item = &DirPattern> {
        self.wild.iter().map(|(_, _, dir, _)| dir)
    }

    /// Those that have no wildcard.
    pub fn named_directories(&self) -> impl Iterator<Item = &Path> {
        self.patterns.keys().map(PathBuf::as_path)
    }

    pub fn names_directory(&self, dir: &Path) -> bool {
        self.patterns.contains_key(dir)
    }

    pub fn has_directory(&self, dir: &Path) -> bool {
        self.names_directory(dir) || self.wildcards().any(|wildcards| wildcards.matches(dir))
    }

    /// Changes when the configuration covers other files. It is stored.
    pub fn checksum(&self) -> u32 {
        let patterns =
            self.patterns.iter().flat_map(|(dir, all)| all.iter().map(|(_, one)| dir.join(one.as_str())));
        let mut hasher = crc32fast::Hasher::new();
        let wild = self.wild.iter().map(|(_, dir, _, pattern)| dir.join(pattern.as_str()));
        for path in patterns.chain(wild).chain(self.archive_dirs.iter().cloned()) {
            hasher.update(path.as_os_str().as_bytes());
            hasher.update(&[0]);
        }
        hasher.finalize()
    }

    /// The first group that `path` is in.
    pub fn find(&self, path: &Path) -> Option<usize> {
        let (dir, name) = (path.parent()?, path.file_name()?);
        let matches = |pattern: &Regex| {
            pattern.matches(name.as_bytes()).unwrap_or_else(|error| {
                log::warn!("{} is left out: {error}", path.display());
                false
            })
        };
        let named = self.patterns.get(dir).into_iter().flatten().find(|(_, pattern)| matches(pattern));
        let wild =
            self.wild.iter().find(|(_, _, wildcards, pattern)| wildcards.matches(dir) && matches(pattern));
        named.map(|(number, _)| *number).into_iter().chain(wild.map(|(number, ..)| *number)).min()
    }

    pub fn headers(&self, group: usize) -> &HeaderBuf {
        &self.headers[group]
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.is_empty() {
        return Err("names a directory; add a pattern for its files, such as `.*`".into());
    }
    let hint =
        if pattern.starts_with('*') { " (this is a regular expression: write `.*` for `*`)" } else { "" };
    Regex::new(pattern).map_err(|error| format!("{error}{hint}"))
}

fn resembles_glob(pattern: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    pattern.as_bytes().windows(3).any(|three| three[0] != b'\\' && is_plain(three[1]) && three[2] == b'*')
}

fn header_of<'a>(key: &'a str, group: &str) -> Option<&'a str> {
    key.strip_prefix(group)?.strip_prefix('.')
}

fn warn_of_unlisted(settings: &Settings, context: &Context) {
    const CAUSE: &str = "has no effect, since `filegroups` does not name its group";
    let listed = &settings.groups.0;
    for name in settings.patterns.0.keys().filter(|name| !listed.contains(name)) {
        context.warn(&format!("filegroups.{name}"), CAUSE);
    }
    for key in
        settings.headers.0.keys().filter(|key| listed.iter().all(|name| header_of(key, name).is_none()))
    {
        context.warn(&format!("headers.{key}"), CAUSE);
    }
}
