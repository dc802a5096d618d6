//! The system's word on which names have changed. It only saves time: rescans find every change too.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use crate::api::{Environment, Waker};
use crate::fs::{FileId, FileSystem, RealFs};

const MAX_PATHS: usize = 65_536;

#[derive(Default)]
pub(super) struct Changes {
    pub paths: BTreeSet<PathBuf>,
    /// Whether some were missed.
    pub overflowed: bool,
}

#[derive(Default)]
pub(super) struct DirWatcher {
    changes: Arc<Mutex<Changes>>,
    watcher: Option<RecommendedWatcher>,
    /// The directories that a watch was tried on, and whether it was granted.
    tried: HashMap<PathBuf, (FileId, bool)>,
}

impl DirWatcher {
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }

    /// Watches `dir`, also if it has been replaced, and says whether hints will come from it.
    pub fn watch(&mut self, dir: &Path, environment: &Environment) -> bool {
        let Ok(found) = environment.fs.metadata(dir) else {
            self.tried.remove(dir);
            return false;
        };
        if let Some((_, granted)) = self.tried.get(dir).filter(|(id, _)| *id == found.id) {
            return *granted;
        }
        // The system knows nothing of a simulated disk.
        let is_real = RealFs.metadata(dir).is_ok_and(|real| real.id == found.id);
        let warn = |error: &notify::Error| {
            log::warn!("cannot watch {}: {error}; its lines will come a little later", dir.display());
        };
        let granted = is_real && self.add(dir, &environment.waker).inspect_err(warn).is_ok();
        self.tried.insert(dir.to_owned(), (found.id, granted));
        granted
    }

    fn add(&mut self, dir: &Path, waker: &Waker) -> notify::Result<()> {
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => {
                let (changes, waker) = (Arc::clone(&self.changes), waker.clone());
                let handler = move |event| {
                    if changes.lock().note(event) {
                        waker.wake();
                    }
                };
                let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
                none.insert(RecommendedWatcher::new(handler, config)?)
            }
        };
        watcher.watch(dir, RecursiveMode::NonRecursive)
    }
}

impl Changes {
    /// Says whether this is the first since they were taken.
    fn note(&mut self, event: notify::Result<notify::Event>) -> bool {
        let is_first = self.paths.is_empty() && !self.overflowed;
        match event {
            Ok(event) if !event.need_rescan() && self.paths.len() < MAX_PATHS => {
                self.paths.extend(event.paths)
            }
            _ => self.overflowed = true,
        }
        is_first
    }
}
