//! Telling the operator what cannot be read, and what is gone.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::api::{Counters, Environment, Stalls};
use crate::fs::At;
use crate::source::reading::Problems;

pub(super) struct Troubles {
    /// For what holds up no line.
    pub problems: Problems,
    counters: Counters,
    stalls: Stalls,
    stalled: HashSet<PathBuf>,
    /// Those of `stalled` that have been reported since the last sweep.
    confirmed: HashSet<PathBuf>,
}

impl Troubles {
    pub fn new(environment: &Environment) -> Self {
        let (counters, stalls) = (environment.counters.clone(), environment.stalls.clone());
        let (stalled, confirmed) = Default::default();
        Self { problems: Problems::new(environment), counters, stalls, stalled, confirmed }
    }

    pub fn source(&self) -> &str {
        self.problems.source()
    }

    /// Says that lines wait in `path`. It is logged once, and must be repeated in each rescan while it lasts.
    pub fn stall(&mut self, path: &Path, message: impl Display) {
        let message = message.to_string();
        self.problems.report(path, &message);
        self.stalls.report(&path.to_string_lossy(), message);
        self.stalled.insert(path.to_owned());
        self.confirmed.insert(path.to_owned());
    }

    pub fn stuck(&mut self, path: &Path, offset: u64, cause: &str) {
        self.stall(path, format_args!("{} is not read past byte {offset}: {cause}", path.display()));
    }

    /// Makes a stall of a failure to do `action`, and gives the value otherwise.
    pub fn check<T>(&mut self, action: &'static str, path: &Path, result: io::Result<T>) -> Option<T> {
        result.at(action, path).map_err(|error| self.stall(path, error)).ok()
    }

    pub fn clear(&mut self, path: &Path) {
        if !self.stalled.is_empty() && self.stalled.remove(path) {
            self.problems.clear(path);
            self.stalls.clear(&path.to_string_lossy());
        }
    }

    /// Ends the stalls that have not been repeated since the last sweep.
    pub fn sweep(&mut self) {
        (&self.stalled - &self.confirmed).iter().for_each(|path| self.clear(path));
        self.confirmed.clear();
    }

    /// Logs and counts bytes that will never be read.
    pub fn lose(&self, cause: &'static str, bytes: u64, what: impl Display) {
        log::error!("source {}: {what}", self.source());
        self.counters.lost_bytes(cause).add(bytes);
    }

    /// Logs and counts a file that went while nobody watched, so that its last length is unknown.
    pub fn vanished(&self, path: &Path, offset: u64) {
        log::warn!(
            "source {}: the {} that was read up to byte {offset} went while the source was stopped, and no copy \
             of it was found; any lines that were added to it are lost",
            self.source(),
            path.display()
        );
        self.counters.named("FilesVanishedCount").add(1);
    }
}

impl Drop for Troubles {
    fn drop(&mut self) {
        self.stalls.clear_all();
    }
}
