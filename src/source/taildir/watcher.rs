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
    tried: HashMap<PathBuf, Watch>,
    has_warned: bool,
}

struct Watch {
    id: FileId,
    is_granted: bool,
    /// Whether it has been asked for since the last sweep.
    is_wanted: bool,
}

impl DirWatcher {
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }

    /// Watches `dir`, also if it has been replaced, and says whether hints will come from it.
    pub fn watch(&mut self, dir: &Path, environment: &Environment) -> bool {
        environment.fs.metadata(dir).is_ok_and(|found| self.watch_found(dir, found.id, environment))
    }

    pub fn watch_found(&mut self, dir: &Path, id: FileId, environment: &Environment) -> bool {
        if let Some(watch) = self.tried.get_mut(dir).filter(|watch| watch.id == id) {
            watch.is_wanted = true;
            return watch.is_granted;
        }
        // The system knows nothing of a simulated disk.
        let is_real = RealFs.metadata(dir).is_ok_and(|real| real.id == id);
        let added = is_real.then(|| self.add(dir, &environment.waker));
        // Past the system's limit, each further folder fails in the same way.
        if let Some(Err(error)) = &added
            && !matches!(error.kind, notify::ErrorKind::PathNotFound)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("cannot watch {}: {error}; lines will come a little later", dir.display());
        }
        let is_granted = matches!(added, Some(Ok(())));
        self.tried.insert(dir.to_owned(), Watch { id, is_granted, is_wanted: true });
        is_granted
    }

    /// Ends the watches that have not been asked for since the last sweep.
    pub fn sweep(&mut self) {
        for (dir, watch) in self.tried.extract_if(|_, watch| !std::mem::take(&mut watch.is_wanted)) {
            let ended =
                self.watcher.as_mut().filter(|_| watch.is_granted).map(|watcher| watcher.unwatch(&dir));
            // The system ends the watch of a folder that is deleted.
            if let Some(Err(error)) = ended {
                log::debug!("the watch of {} had ended already: {error}", dir.display());
            }
        }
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
