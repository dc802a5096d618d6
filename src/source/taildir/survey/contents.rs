//! What a stranger holds, whether it is plain or packed.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Stranger, Survey};
use crate::fs::File;
use crate::source::reading::{Position, read_head};
use crate::source::taildir::archives::Summary;
use crate::source::taildir::files::{Key, open_as};
use crate::source::unpack::is_compressed;

/// How long a log's newer files wait for an archive that may come before them, and for one that is unlikely to.
const LONG_HOLD: Duration = Duration::from_secs(30);
const SHORT_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Opened {
    pub file: Arc<dyn File>,
    pub head: Vec<u8>,
}

impl Opened {
    pub fn is_packed(&self) -> bool {
        is_compressed(&self.head)
    }
}

pub(super) enum Contents {
    Plain { file: Arc<dyn File>, head: Vec<u8>, end: Position },
    Packed(Arc<Summary>),
}

impl Contents {
    pub fn end(&self) -> Position {
        match self {
            Self::Plain { end, .. } => *end,
            Self::Packed(summary) => summary.end,
        }
    }

    pub fn len(&self) -> u64 {
        self.end().offset
    }

    pub fn head(&self) -> &[u8] {
        match self {
            Self::Plain { head, .. } => head,
            Self::Packed(summary) => &summary.head,
        }
    }

    pub fn summary(&self) -> Option<Arc<Summary>> {
        if let Self::Packed(summary) = self { Some(Arc::clone(summary)) } else { None }
    }

    /// Whether it has the bytes that `position` was taken after.
    pub fn has(&self, position: Position) -> io::Result<bool> {
        match self {
            Self::Plain { file, .. } => position.fits(&**file),
            Self::Packed(summary) => Ok(summary.position(position.offset) == Some(position)),
        }
    }
}

impl Survey<'_> {
    /// `None` if the stranger has moved on.
    pub(super) fn open(&mut self, path: &Path, stranger: &Stranger) -> io::Result<Option<Opened>> {
        let Some(file) = open_as(self.fs, path, stranger.metadata.id)? else {
            self.known.doubtful.insert(path.to_owned());
            return Ok(None);
        };
        Ok(Some(Opened { head: read_head(&*file)?, file }))
    }

    /// `None` if they are not known yet. They can be compared with the positions of the records `keys`.
    pub(super) fn contents(
        &mut self,
        path: &Path,
        stranger: &Stranger,
        opened: &Opened,
        keys: &[Key],
    ) -> io::Result<Option<Contents>> {
        if !opened.is_packed() {
            let end = Position::capture(&*opened.file, stranger.metadata.len)?;
            self.known.doubtful.extend(end.is_none().then(|| path.to_owned()));
            let (file, head) = (Arc::clone(&opened.file), opened.head.clone());
            return Ok(end.map(|end| Contents::Plain { file, head, end }));
        }
        let files = &self.known.files;
        // A file that is still open moves on, and is compared with the archive's end instead.
        let records = keys.iter().filter(|key| files[**key].is_packed || files.handle(**key).is_none());
        let positions =
            records.flat_map(|key| files[*key].seen_beyond().into_iter().chain([files[*key].position()]));
        let offsets: BTreeSet<u64> = positions.map(|position| position.offset).collect();
        let summary = self.known.archives.summary(path, &stranger.metadata, offsets, self.now)?;
        // An archive of a file that has been read to its end comes before nothing.
        let is_done = |key: &Key| files[*key].bookmark.rotated && files[*key].unread_bytes() == 0;
        let mut missing =
            keys.iter().filter(|key| !files[**key].is_gone && !files[**key].is_packed).peekable();
        let patience = if missing.peek().is_some() && missing.all(is_done) { SHORT_HOLD } else { LONG_HOLD };
        for kin in stranger.kin.iter().filter(|_| summary.is_none()) {
            self.known.archives.hold(&kin.log, self.now, patience);
        }
        Ok(summary.map(Contents::Packed))
    }

    /// Reports an error in judging a stranger. After one, or without a verdict, the stranger is postponed.
    pub(super) fn or_postpone<T>(&mut self, path: &Path, verdict: io::Result<Option<T>>) -> Option<T> {
        let verdict = self.known.problems.or_stall("read", path, verdict).flatten();
        if verdict.is_none() {
            self.postpone(path);
        }
        verdict
    }
}
