//! Telling the log, the counters and `/health` about single files, while the others flow on.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::api::Environment;
use crate::fs::FileError;
use crate::source::reading::Problems;

pub(super) struct Trouble {
    environment: Environment,
    problems: Problems,
    /// The paths with a problem, and whether it has been met since the last listing.
    open: HashMap<PathBuf, bool>,
}

impl Trouble {
    pub fn new(environment: &Environment) -> Self {
        Self { environment: environment.clone(), problems: Problems::new(environment), open: HashMap::new() }
    }

    pub fn source(&self) -> &str {
        &self.environment.name
    }

    /// Logs the problem once, and keeps the source failing until it is cleared.
    pub fn report(&mut self, path: &Path, problem: impl Display) {
        self.environment.stalls.report(&path.to_string_lossy(), problem.to_string());
        self.problems.report(path, problem);
        self.open.insert(path.to_owned(), true);
    }

    /// Reports a failure to do `action`, and gives the value otherwise.
    pub fn check<T>(&mut self, action: &'static str, path: &Path, result: io::Result<T>) -> Option<T> {
        result.map_err(|cause| self.failed(action, path, cause)).ok()
    }

    pub fn failed(&mut self, action: &'static str, path: &Path, cause: io::Error) {
        self.report(path, FileError { action, path: path.to_owned(), cause });
    }

    /// Logs a failed sync of input, which holds nothing up.
    pub fn synced(&mut self, path: &Path, result: io::Result<()>) {
        if result.is_err() {
            self.open.insert(path.to_owned(), true);
        }
        self.problems.synced(path, result);
    }

    pub fn clear(&mut self, path: &Path) {
        if self.open.remove(path).is_some() {
            self.environment.stalls.clear(&path.to_string_lossy());
            self.problems.clear(path);
        }
    }

    /// The paths with a problem.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.open.keys()
    }

    /// After a listing: clears the problems that have not come up again, except those of files that still wait.
    pub fn clear_old(&mut self, still_waits: impl Fn(&Path) -> bool) {
        let old = self.open.iter_mut().filter_map(|(path, is_fresh)| {
            (!std::mem::take(is_fresh) && !still_waits(path)).then(|| path.clone())
        });
        old.collect::<Vec<_>>().iter().for_each(|path| self.clear(path));
    }

    /// Logs and counts the unread bytes of a file that was `removed` or `overwritten`.
    pub fn lose(&self, path: &Path, bytes: u64, cause: &'static str) {
        if bytes > 0 {
            self.environment.counters.lost_bytes(cause).add(bytes);
            log::error!(
                "source {}: {} was {cause} before it had been read to its end; up to {bytes} bytes of it are lost",
                self.source(),
                path.display()
            );
        }
    }
}

impl Drop for Trouble {
    /// The next start finds out for itself what is still wrong.
    fn drop(&mut self) {
        self.open.keys().for_each(|path| _ = self.environment.stalls.clear(&path.to_string_lossy()));
    }
}
