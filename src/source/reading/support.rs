//! Paths and complaints, as both file sources need them.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::api::{Counter, Environment};
use crate::config::{ConfigError, Context};
use crate::fs::{At, FileKind, FileSystem};

/// The absolute form of the path that `key` gave, with its symbolic links kept.
pub(crate) fn absolute(
    fs: &dyn FileSystem,
    path: &Path,
    context: &Context,
    key: &str,
) -> Result<PathBuf, ConfigError> {
    let here = Path::new(".");
    let base =
        if path.is_absolute() { Ok(PathBuf::new()) } else { fs.canonicalize(here).at("resolve", here) };
    Ok(base.map_err(|error| context.error(key, error))?.join(path).components().collect())
}

/// Warns unless the directory that `key` gave exists on this host.
pub(crate) fn warn_if_missing(fs: &dyn FileSystem, dir: &Path, context: &Context, key: &str) {
    if fs.metadata(dir).is_ok_and(|found| found.kind == FileKind::Directory) {
        return;
    }
    let has_wildcard = dir.to_string_lossy().contains(['*', '[']);
    let hint = if has_wildcard { " (a directory's name is not a pattern)" } else { "" };
    context.warn(key, format!("there is no directory {} on this host{hint}", dir.display()));
}

/// Logs what is wrong with single files, once each, while the others flow on.
pub(crate) struct Problems {
    source: String,
    reported: HashMap<PathBuf, String>,
    failures: Counter,
}

impl Problems {
    pub fn new(environment: &Environment) -> Self {
        let failures = environment.counters.named("EventReadFail");
        Self { source: environment.name.clone(), reported: HashMap::new(), failures }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn report(&mut self, path: &Path, problem: impl Display) {
        const REMEMBERED: usize = 100_000;
        let problem = problem.to_string();
        if self.reported.get(path) != Some(&problem) {
            log::error!("source {}: {problem}", self.source);
            self.failures.add(1);
            if self.reported.len() >= REMEMBERED {
                self.reported.clear();
            }
            self.reported.insert(path.to_owned(), problem);
        }
    }

    /// Reports a failure to do `action`, and gives the value otherwise.
    pub fn check<T>(&mut self, action: &'static str, path: &Path, result: io::Result<T>) -> Option<T> {
        result.at(action, path).map_err(|error| self.report(path, error)).ok()
    }

    /// Reports a failed sync of input, which can only cause repeats. Some file systems have none to offer.
    pub fn synced(&mut self, path: &Path, result: io::Result<()>) {
        use ErrorKind::{InvalidInput, NotFound, ReadOnlyFilesystem, Unsupported};
        if !matches!(&result, Err(e) if matches!(e.kind(), InvalidInput | NotFound | ReadOnlyFilesystem | Unsupported))
        {
            self.check("sync", path, result);
        }
    }

    pub fn clear(&mut self, path: &Path) {
        if !self.reported.is_empty() {
            self.reported.remove(path);
        }
    }
}
