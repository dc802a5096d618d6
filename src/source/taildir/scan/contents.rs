//! What a candidate holds, whether it is plain or packed.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Candidate, DirScan};
use crate::fs::File;
use crate::source::reading::{HEAD_BYTES, Position, read_up_to};
use crate::source::taildir::archives::Summary;
use crate::source::taildir::files::{Key, open_as};
use crate::source::taildir::rotation::unpacked_name;
use crate::unpack::{Compression, is_compressed};

/// How long a log's newer files wait for an archive that may come before them, and for one that is unlikely to.
pub(super) const LONG_HOLD: Duration = Duration::from_secs(30);
const SHORT_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Opened {
    pub file: Arc<dyn File>,
    pub head: Vec<u8>,
    pub is_packed: bool,
}

impl DirScan<'_> {
    /// `None` if the candidate has moved on.
    pub(super) fn open(&mut self, candidate: &Candidate) -> io::Result<Option<Opened>> {
        let Some(file) = open_as(self.fs, &candidate.path, candidate.metadata.id)? else {
            self.state.recheck.insert(candidate.path.to_owned());
            return Ok(None);
        };
        let head = read_up_to(&*file, 0, HEAD_BYTES)?;
        // Until the whole mark of its format is there, only its name shows that those bytes are no line.
        let is_packed = is_compressed(&head)
            || unpacked_name(&candidate.path).is_some() && Compression::detect_unfinished(&head).is_some();
        Ok(Some(Opened { file, head, is_packed }))
    }

    /// `None` if they are not known yet. They can be compared with the positions of the entries `keys`.
    pub(super) fn contents(
        &mut self,
        candidate: &Candidate,
        opened: &Opened,
        keys: &[Key],
    ) -> io::Result<Option<Arc<Summary>>> {
        if !opened.is_packed {
            let end = Position::capture(&*opened.file, candidate.metadata.len)?;
            self.state.recheck.extend(end.is_none().then(|| candidate.path.to_owned()));
            return Ok(
                end.map(|end| Arc::new(Summary { head: opened.head.clone(), end, ..Summary::default() }))
            );
        }
        let files = &self.state.files;
        // A file that is still open moves on, and is compared with the archive's end instead.
        let entries = keys.iter().filter(|key| files[**key].is_packed || files.handle(**key).is_none());
        let entries = entries.map(|key| &files[*key]);
        let positions =
            entries.flat_map(|file| file.seen_beyond().into_iter().chain([file.position(), file.opening]));
        let offsets: BTreeSet<u64> = positions.map(|position| position.offset).collect();
        let summary = self.state.archives.summary(&candidate.path, &candidate.metadata, offsets, self.now)?;
        // An archive of a file that has been read to its end comes before nothing.
        let is_done = |key: &Key| files[*key].bookmark.rotated && files[*key].unread_bytes() == 0;
        let mut missing =
            keys.iter().filter(|key| !files[**key].is_gone && !files[**key].is_packed).peekable();
        let max_wait = if missing.peek().is_some() && missing.all(is_done) { SHORT_HOLD } else { LONG_HOLD };
        for base in candidate.bases.iter().filter(|_| summary.is_none()) {
            self.state.archives.hold(&base.log, self.now, max_wait);
        }
        Ok(summary)
    }

    /// Reports an error in classifying a candidate. After one, or without a verdict, the candidate is postponed.
    pub(super) fn or_postpone<T>(&mut self, path: &Path, verdict: io::Result<Option<T>>) -> Option<T> {
        let verdict = self.state.problems.or_stall("read", path, verdict).flatten();
        if verdict.is_none() {
            self.postpone(path);
        }
        verdict
    }
}
