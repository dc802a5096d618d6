//! What is known of each file: where to go on in it, and its way from read to completed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::completed::Completed;
use super::completed_list::Record;
use super::completion::Marker;
use super::cursors::{Cursors, Departure};
use super::open_file::OpenFile;
use super::state::{Content, FileState};
use super::trouble::Trouble;
use super::{FlumeTracker, Plan, listing};
use crate::api::{ChannelError, ComponentError, Cursor, DescriptorShare, Intake, Receipt};
use crate::fs::{FileError, Metadata, Open, if_found};
use crate::source::reading::Feeder;

pub(super) struct Tracking {
    plan: Arc<Plan>,
    pub trouble: Trouble,
    pub cursors: Cursors,
    completed: Completed,
    flume: Option<FlumeTracker>,
    /// Files that need no reading for as long as they look like this.
    passed: HashMap<PathBuf, Metadata>,
    /// Files that have been read, and wait for their receipts to be safe.
    unsafe_yet: VecDeque<(FileState, Metadata, Receipt)>,
}

/// What a look at the spool found.
pub(super) struct Listing {
    /// The files to read, in order.
    pub due: Vec<(PathBuf, Metadata)>,
    /// The names that begun files no longer have.
    pub left: Vec<PathBuf>,
}

impl Tracking {
    pub fn load(
        plan: &Arc<Plan>,
        stored: &[Cursor],
        descriptors: DescriptorShare,
    ) -> Result<Self, ComponentError> {
        let mut trouble = Trouble::new(&plan.environment);
        Ok(Self {
            plan: Arc::clone(plan),
            cursors: Cursors::new(stored)?,
            completed: Completed::load(plan, descriptors)?,
            flume: plan.flume_tracker(&mut trouble),
            trouble,
            passed: HashMap::new(),
            unsafe_yet: VecDeque::new(),
        })
    }

    pub fn awaits_receipts(&self) -> bool {
        !self.unsafe_yet.is_empty()
    }

    /// Lists the spool, and examines completed files. `is_open` says which files are being read.
    pub fn list(&mut self, is_open: impl Fn(&Path) -> bool) -> Result<Listing, FileError> {
        let listed = listing::list(&self.plan, &self.completed, &mut self.trouble)?;
        self.completed.follow_held(&listed);
        let is_open = |path: &Path| is_open(path) || self.completed.kept(path).is_some();
        let mut left = Vec::new();
        for departure in self.cursors.relocate(&self.plan, &listed, is_open, &mut self.trouble) {
            let path = match departure {
                Departure::Moved(path) | Departure::Gone(path) => path,
                Departure::Completed { origin, state } => {
                    self.completed.add(Record { origin: origin.clone(), state }, &mut self.trouble);
                    origin
                }
            };
            self.completed.note_change(&path);
            left.push(path);
        }
        let mut files = self.completed.examine(self.cursors.paths(), &mut self.trouble);
        // One that was listed as forgotten may have got its record just now, or have been deleted.
        let is_forgotten = |path: &Path| {
            self.completed.get(path).is_none() && self.plan.environment.fs.exists(path).unwrap_or(true)
        };
        files.extend(listed.into_iter().filter(|(path, _)| !self.plan.is_held(path) || is_forgotten(path)));
        files.iter().for_each(|(path, found)| self.note_growth(path, found));
        if self.trouble.paths().next().is_some() {
            let waiting: HashSet<_> = files.iter().map(|(path, _)| path.as_path()).collect();
            self.trouble.clear_old(|path| waiting.contains(path));
        }
        if let Some(FlumeTracker { file, .. }) = self.flume.clone()
            && matches!(self.plan.environment.fs.exists(&file), Ok(false))
        {
            self.retire_flume_tracker(&file);
        }
        let mut passed = std::mem::take(&mut self.passed);
        files.retain(|(path, found)| match passed.remove_entry(path) {
            Some((path, earlier)) if earlier == *found => self.passed.insert(path, earlier).is_some(),
            _ => self.plan.is_quiet(found),
        });
        Ok(Listing { due: files, left })
    }

    fn known(&self, path: &Path) -> Option<&FileState> {
        self.cursors.get(path).or(self.completed.get(path).map(|record| &record.state))
    }

    /// Bytes that have been seen are missed if they go away before their file is quiet.
    fn note_growth(&mut self, path: &Path, found: &Metadata) {
        let grown = self.known(path).filter(|state| found.len > state.len && state.may_be(found));
        if let Some(mut state) = grown.cloned() {
            state.grow_to(found.len);
            self.cursors.note(state);
        }
    }

    /// Opens a file at the place to go on from. `None` if there is nothing to do with it now.
    pub fn open(&mut self, path: &Path, listed: &Metadata) -> Option<OpenFile> {
        match self.try_open(path) {
            Ok(file) => return file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.trouble.failed("read", path, error),
        }
        // The next listing finds it again, perhaps under another name, or counts it as lost.
        let mut state = match (self.known(path), self.marker(path, listed)) {
            (Some(state), _) => state.clone(),
            (None, Ok(Some(Marker::Read(state)))) => state.moved_to(path.to_owned(), listed),
            (None, Ok(None)) => FileState::new(path.to_owned(), listed),
            (None, Ok(Some(Marker::ReadByFlume)) | Err(_)) => return None,
        };
        state.grow_to(listed.len);
        self.cursors.note(state);
        None
    }

    fn marker(&self, path: &Path, found: &Metadata) -> io::Result<Option<Marker>> {
        if self.plan.uses_markers() { self.plan.marker(path, found) } else { Ok(None) }
    }

    fn try_open(&mut self, path: &Path) -> io::Result<Option<OpenFile>> {
        let file = match self.completed.kept(path) {
            Some(file) => file,
            None => self.plan.environment.fs.open(path, Open::Read)?.into(),
        };
        let (metadata, record) = (file.metadata()?, self.completed.get(path));
        let cursor = self.cursors.get(path);
        // If another file has taken the name, the next listing looks for the one that was begun.
        if !self.plan.is_quiet(&metadata) || cursor.is_some_and(|state| !state.may_be(&metadata)) {
            return Ok(None);
        }
        let mut earlier = self.known(path).cloned();
        if earlier.is_none() {
            match self.marker(path, &metadata)? {
                Some(Marker::Read(state)) if !state.covers(&*file, &metadata)? => earlier = Some(state),
                Some(_) => {
                    self.trouble.clear(path);
                    self.pass(path, metadata);
                    return Ok(None);
                }
                None => {}
            }
        }
        let (origin, key) = (record.map_or(path, |record| &record.origin), self.cursors.key(path, &metadata));
        let mut file = OpenFile::new(&self.plan, file, metadata, path.to_owned(), origin, key)?;
        let (kind, source) = (self.plan.settings.deserializer, self.trouble.source());
        let flume = self.flume.as_ref().filter(|flume| flume.file == path && !self.cursors.is_stored(path));
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.bookmark.position.offset > 0 || flume.is_none())
        {
            if !file.resume(&earlier, kind)? {
                if record.is_some() && !earlier.may_be(&metadata) {
                    // Somebody else's file has the completed name now.
                    self.completed.forget(path);
                    return Ok(None);
                }
                self.trouble.lose(path, earlier.unread_bytes(), "overwritten");
                log::warn!(
                    "source {source}: {} no longer has what was read of it, so it is read from its start",
                    path.display()
                );
            }
        } else if let Some(flume) = flume {
            file.resume_at(kind.offset_from_flume(flume.offset), kind)?;
            let offset = file.state.bookmark.position.offset;
            log::info!(
                "source {source}: going on in {} from byte {offset}, where Flume stopped",
                path.display()
            );
        }
        file.sync(&mut self.trouble);
        self.cursors.note(file.state.clone());
        Ok(Some(file))
    }

    /// Leaves a file alone until it changes.
    pub fn pass(&mut self, path: &Path, metadata: Metadata) {
        self.passed.insert(path.to_owned(), metadata);
    }

    /// Has a file completed once `receipt` is safe.
    pub fn finish(&mut self, file: OpenFile, receipt: Receipt) {
        debug_assert!(file.state.unread_bytes() == 0 && file.state.content != Content::Archive);
        self.pass(file.path(), file.metadata);
        self.unsafe_yet.push_back((file.state, file.metadata, receipt));
    }

    /// Completes the files whose events are safe, and stores what has changed.
    pub fn complete_safe_files(
        &mut self,
        feeder: &mut Feeder,
        intake: &dyn Intake,
    ) -> Result<(), ChannelError> {
        while self.unsafe_yet.front().map_or(Ok(false), |(.., receipt)| intake.is_safe(receipt))?
            && let Some((state, metadata, _)) = self.unsafe_yet.pop_front()
        {
            self.complete(state, metadata);
        }
        self.save(feeder, intake)
    }

    /// A cursor goes only after the new name and the record that stand in for it are durable.
    pub fn save(&mut self, feeder: &mut Feeder, intake: &dyn Intake) -> Result<(), ChannelError> {
        self.completed.save(&mut self.trouble);
        self.cursors.save(feeder, intake)
    }

    /// If this fails, or the file has changed, the next listing brings it back with its cursor.
    fn complete(&mut self, mut state: FileState, metadata: Metadata) {
        let path = state.bookmark.path.clone();
        if self.cursors.get(&path) != Some(&state) {
            return;
        }
        self.passed.remove(&path);
        let origin = match self.completed.get(&path) {
            Some(record) => Some(record.origin.clone()),
            None => {
                let found = if_found(self.plan.environment.fs.metadata(&path));
                if self.trouble.check("examine", &path, found).flatten() != Some(metadata)
                    || !self.retire_flume_tracker(&path)
                {
                    return;
                }
                let new_name = match self.plan.complete(&state) {
                    Ok(new_name) => new_name,
                    Err(error) => return self.trouble.report(&path, error),
                };
                self.completed.note_change(&path);
                new_name.map(|name| {
                    // An earlier file of that name may have been removed, and still be kept open.
                    self.completed.forget(&name);
                    self.cursors.remove(&name);
                    std::mem::replace(&mut state.bookmark.path, name)
                })
            }
        };
        self.trouble.clear(&path);
        self.cursors.remove(&path);
        if let Some(origin) = origin {
            self.completed.add(Record { origin, state }, &mut self.trouble);
        }
    }

    /// False if Flume's tracker still speaks of `path`.
    fn retire_flume_tracker(&mut self, path: &Path) -> bool {
        if self.flume.as_ref().is_some_and(|flume| flume.file == path) {
            let (dir, retired) = (&self.plan.settings.tracker_dir, self.plan.retire_flume_tracker());
            if self.trouble.check("set aside Flume's tracker in", dir, retired).is_none() {
                return false;
            }
            self.flume = None;
        }
        true
    }
}
