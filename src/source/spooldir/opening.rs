//! Where to go on in a file: by its cursor, its entry among the completed files, its marker, or Flume's tracker.

use std::io;
use std::path::Path;

use super::cursors::count_loss;
use super::marking::Marker;
use super::open_file::OpenFile;
use super::spooler::Spooler;
use super::state::FileState;
use crate::fs::{Metadata, Open};

impl Spooler {
    /// Opens a file at the place to go on from. `None` if there is nothing to do with it now.
    pub fn open(&mut self, path: &Path, listed: &Metadata) -> Option<OpenFile> {
        match self.try_open(path) {
            Ok(file) => return file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            failed => _ = self.problems.or_stall("read", path, failed),
        }
        // The next listing finds it again, perhaps under another name, or counts it as lost.
        let mut state = match (self.known(path), self.config.marker(path, listed)) {
            (Some(state), _) => state.clone(),
            (None, Ok(Some(Marker::Read(state)))) => state.moved_to(path.to_owned(), listed),
            (None, Ok(None)) => FileState::new(path.to_owned(), listed),
            (None, Ok(Some(Marker::ReadByFlume)) | Err(_)) => return None,
        };
        state.grow_to(listed.len);
        self.cursors.note(state);
        None
    }

    fn try_open(&mut self, path: &Path) -> io::Result<Option<OpenFile>> {
        let file = match self.completed.kept(path) {
            Some(file) => file,
            None => self.config.environment.fs.open(path, Open::Read)?.into(),
        };
        let (metadata, entry) = (file.metadata()?, self.completed.get(path));
        let cursor = self.cursors.get(path);
        // If another file has taken the name, the next listing looks for the one that was begun.
        if !self.config.is_quiet(&metadata) || cursor.is_some_and(|state| !state.may_be(&metadata)) {
            return Ok(None);
        }
        let mut earlier = self.known(path).cloned();
        if earlier.is_none() {
            match self.config.marker(path, &metadata)? {
                Some(Marker::Read(state)) if !state.covers(&*file, &metadata)? => earlier = Some(state),
                Some(_) => {
                    self.problems.clear(path);
                    self.skipped.insert(path.to_owned(), metadata);
                    return Ok(None);
                }
                None => {}
            }
        }
        let (origin, key) = (entry.map_or(path, |entry| &entry.origin), self.cursors.key(path, &metadata));
        let mut file = OpenFile::new(&self.config, file, metadata, path, origin, key)?;
        let (source, name) = (self.problems.source(), path.display());
        let flume = self.flume.as_ref().filter(|flume| flume.file == path && !self.cursors.is_stored(path));
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.bookmark.position.offset > 0 || flume.is_none())
        {
            if !file.resume(&earlier)? {
                if entry.is_some() && !earlier.may_be(&metadata) {
                    // Somebody else's file has the completed name now.
                    self.completed.forget(path);
                    return Ok(None);
                }
                count_loss(&self.problems, path, earlier.unread_bytes(), "overwritten");
                log::warn!(
                    "source {source}: {name} no longer has what was read of it, so it is read from its start"
                );
            }
        } else if let Some(flume) = flume {
            file.resume_at(flume.offset)?;
            let offset = file.state.bookmark.position.offset;
            log::info!("source {source}: going on in {name} from byte {offset}, where Flume stopped");
        }
        // So that a power cut cannot take back bytes that the cursor has passed.
        self.problems.synced(path, file.file.sync());
        self.cursors.note(file.state.clone());
        Ok(Some(file))
    }
}
