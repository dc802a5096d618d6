//! Telling the log, the counters and `/health` about single files, while the others flow on.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::ErrorKind::{InvalidInput, NotFound, ReadOnlyFilesystem, Unsupported};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::api::{Counter, Environment};
use crate::fs::At;

const MAX_REMEMBERED: usize = 100_000;
const CANNOT_SYNC: [ErrorKind; 4] = [InvalidInput, NotFound, ReadOnlyFilesystem, Unsupported];

/// A problem is logged once. One that holds events up is also a *stall*, which fails `/health` while it lasts.
pub(crate) struct Problems {
    environment: Environment,
    failures: Counter,
    logged: HashMap<PathBuf, String>,
    /// Each with whether it has been met since the last sweep.
    stalled: HashMap<PathBuf, bool>,
}

impl Problems {
    pub fn new(environment: &Environment) -> Self {
        let failures = environment.counters.named("EventReadFail");
        Self { environment: environment.clone(), failures, logged: HashMap::new(), stalled: HashMap::new() }
    }

    pub fn source(&self) -> &str {
        &self.environment.name
    }

    pub fn log(&mut self, path: &Path, problem: impl Display) {
        let problem = problem.to_string();
        if self.logged.get(path) != Some(&problem) {
            log::error!("source {}: {problem}", self.source());
            self.failures.add(1);
            if self.logged.len() >= MAX_REMEMBERED {
                self.logged.clear();
            }
            self.logged.insert(path.to_owned(), problem);
        }
    }

    pub fn stall(&mut self, path: &Path, problem: impl Display) {
        self.environment.stalls.report(&path.to_string_lossy(), problem.to_string());
        self.log(path, problem);
        self.stalled.insert(path.to_owned(), true);
    }

    /// Makes a stall of a file whose next bytes cannot become an event.
    pub fn stopped_at(&mut self, path: &Path, unit: &str, offset: u64, cause: &str) {
        self.stall(path, format_args!("{} is not read past {unit} {offset}: {cause}", path.display()));
    }

    /// The value, or else logs the failure to do `action`.
    pub fn or_log<T>(&mut self, action: &'static str, path: &Path, result: io::Result<T>) -> Option<T> {
        result.at(action, path).map_err(|error| self.log(path, error)).ok()
    }

    /// The value, or else makes a stall of the failure to do `action`.
    pub fn or_stall<T>(&mut self, action: &'static str, path: &Path, result: io::Result<T>) -> Option<T> {
        result.at(action, path).map_err(|error| self.stall(path, error)).ok()
    }

    /// Logs a failed sync of input, which can only cause repeats. Some file systems have none to offer.
    pub fn synced(&mut self, path: &Path, result: io::Result<()>) {
        // Apart from the file's other problems, which end when it is read.
        let subject = path.join("*sync");
        match result.at("sync", path) {
            Ok(()) => self.clear(&subject),
            Err(error) if CANNOT_SYNC.contains(&error.cause.kind()) => {}
            Err(error) => self.log(&subject, error),
        }
    }

    pub fn clear(&mut self, path: &Path) {
        self.logged.remove(path);
        if self.stalled.remove(path).is_some() {
            self.environment.stalls.clear(&path.to_string_lossy());
        }
    }

    pub fn stalled(&self) -> impl Iterator<Item = &PathBuf> {
        self.stalled.keys()
    }

    /// Ends the stalls that have not been met since the last sweep, except those of files that still wait.
    pub fn sweep(&mut self, still_waits: impl Fn(&Path) -> bool) {
        let old = self.stalled.iter_mut().filter_map(|(path, is_fresh)| {
            (!std::mem::take(is_fresh) && !still_waits(path)).then(|| path.clone())
        });
        old.collect::<Vec<_>>().iter().for_each(|path| self.clear(path));
    }

    /// Logs and counts bytes that will never be read.
    pub fn lose(&self, cause: &'static str, bytes: u64, what: impl Display) {
        if bytes > 0 {
            log::error!("source {}: {what}", self.source());
            self.environment.counters.lost_bytes(cause).add(bytes);
        }
    }
}

impl Drop for Problems {
    /// The next start finds out for itself what is still wrong.
    fn drop(&mut self) {
        self.stalled.keys().for_each(|path| _ = self.environment.stalls.clear(&path.to_string_lossy()));
    }
}
