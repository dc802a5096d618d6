//! One spooled file while it is read: where to go on in it, and the next step.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Plan;
use super::archive::{self, Archive};
use super::deserializer::{Deserializer, DeserializerKind};
use super::state::{Content, FileState, WithState};
use super::trouble::Trouble;
use crate::api::Intake;
use crate::event::HeaderBuf;
use crate::fs::has_writer;
use crate::fs::{File, Metadata};
use crate::source::reading::{Feeder, Input, Position, Progress, ReadError};
use crate::source::unpack::UnpackError;

/// What a step came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    More,
    /// There is more, and unpacking has taken a poll's share of time.
    Pause,
    /// The rest is an event that its writer has yet to finish.
    Unfinished,
    Done,
}

pub(super) struct OpenFile {
    file: Arc<dyn File>,
    /// As it was when it was opened.
    pub metadata: Metadata,
    pub state: FileState,
    /// The key of its cursor.
    pub key: String,
    headers: HeaderBuf,
    archive: Option<Archive>,
    /// In an archive, until the bookmark has been reached and checked: what is lost if it does not fit.
    at_stake: Option<u64>,
    /// Whether an event may end where the file does.
    is_closed: bool,
}

impl OpenFile {
    /// The file from its start. Its events name it `origin`.
    pub fn new(
        plan: &Plan,
        file: Arc<dyn File>,
        metadata: Metadata,
        path: PathBuf,
        origin: &Path,
        key: String,
    ) -> io::Result<Self> {
        let (settings, mut headers) = (&plan.settings, HeaderBuf::new());
        if settings.file_header {
            headers.set(&settings.file_header_key, &origin.to_string_lossy());
        }
        if settings.basename_header {
            headers.set(
                &settings.basename_header_key,
                &origin.file_name().unwrap_or_default().to_string_lossy(),
            );
        }
        let compression = if settings.decompress { archive::detect(&*file)? } else { None };
        let archive = compression.map(|compression| Archive::new(compression, Arc::clone(&file)));
        let content = if archive.is_some() { Content::Archive } else { Content::Plain };
        let is_closed = plan.has_timed_out(&metadata) || has_writer(&path, metadata.id) != Some(true);
        let state = FileState { content, ..FileState::new(path, &metadata) };
        Ok(Self { file, metadata, state, key, headers, archive, at_stake: None, is_closed })
    }

    pub fn path(&self) -> &Path {
        &self.state.bookmark.path
    }

    /// How many bytes have been unpacked since it was opened, if it is an archive.
    pub fn unpacked(&self) -> Option<u64> {
        self.archive.as_ref().map(Archive::unpacked)
    }

    /// Goes on where `earlier` ended. False if the file no longer has the bytes that were read.
    pub fn resume(&mut self, earlier: &FileState, kind: DeserializerKind) -> io::Result<bool> {
        if earlier.content == Content::DamagedArchive {
            // A changed one is read from its start, since wrong bytes may have been sent.
            if earlier.is_unchanged(&self.metadata) {
                self.state = earlier.clone();
            }
            return Ok(true);
        }
        let (position, is_covered) =
            (earlier.bookmark.position, earlier.covers(&*self.file, &self.metadata)?);
        let fits = is_covered || position.fits(&*self.file)?;
        // An archive that was begun as a packed blob is finished as one.
        if is_covered || fits && position.offset > 0 && kind == DeserializerKind::Blob {
            (self.archive, self.state.content) = (None, earlier.content);
        }
        if self.archive.is_some() {
            self.at_stake = Some(if fits { 0 } else { earlier.unread_bytes() });
        } else if !fits {
            return Ok(false);
        }
        (self.state.bookmark.position, self.state.bookmark.records) = (position, earlier.bookmark.records);
        Ok(true)
    }

    /// Goes on at an offset that Flume had reached, unless it is past the end.
    pub fn resume_at(&mut self, offset: u64, kind: DeserializerKind) -> io::Result<()> {
        let mut earlier = FileState::new(self.path().to_owned(), &self.metadata);
        earlier.bookmark.position =
            Position::capture(&*self.file, offset.min(self.metadata.len + 1))?.unwrap_or_default();
        self.resume(&earlier, kind).map(drop)
    }

    /// Makes sure that a power cut cannot take back bytes that the cursor has passed.
    pub fn sync(&self, trouble: &mut Trouble) {
        trouble.synced(self.path(), self.file.sync());
    }

    /// Sends the next part of the file.
    pub fn step(
        &mut self,
        deserializer: &mut Deserializer,
        feeder: &mut Feeder,
        intake: &dyn Intake,
        trouble: &Trouble,
    ) -> Result<Step, ReadError> {
        match self.state.content {
            Content::DamagedArchive => {
                return Err(ReadError::Content(format!("it is a damaged archive; {REPLACE_IT}")));
            }
            Content::EndedArchive => return Ok(Step::Done),
            Content::Plain | Content::Archive => {}
        }
        let now = self.file.metadata()?;
        if now != self.metadata {
            self.state.grow_to(now.len);
            return Err(ReadError::Changed);
        }
        let is_pause_due = self.unpack(trouble)?;
        let more = if is_pause_due { Step::Pause } else { Step::More };
        let (file, len, at_end) = match &self.archive {
            None => (&*self.file, self.metadata.len, self.is_closed),
            Some(archive) if !archive.reaches(self.state.bookmark.position.offset) => return Ok(more),
            Some(archive) => (archive.window(), archive.unpacked(), matches!(archive.end(), Some(Ok(())))),
        };
        if self.archive.as_ref().is_some_and(Archive::is_tar) && matches!(deserializer, Deserializer::Line(_))
        {
            return Err(ReadError::Content("it holds a tar archive; extract that into the spool".into()));
        }
        let intake = WithState { intake, len: self.metadata.len, content: self.state.content };
        let (headers, key, bookmark) =
            (self.headers.view(), Some(self.key.as_str()), &mut self.state.bookmark);
        let mut input =
            Input { file, len, at_end, scanned_to: 0, headers, key, bookmark, puts_left: u64::MAX };
        let progress = deserializer.read(&mut input, feeder, &intake)?;
        let (has_put, is_at_end) = (input.puts_left < u64::MAX, input.bookmark.position.offset == len);
        let Some(archive) = &mut self.archive else {
            return Ok(match progress {
                Progress::More => Step::More,
                Progress::CaughtUp if is_at_end => Step::Done,
                Progress::CaughtUp => Step::Unfinished,
            });
        };
        archive.note_read(has_put);
        match archive.end().filter(|_| progress == Progress::CaughtUp) {
            None => Ok(more),
            Some(Ok(())) if is_at_end => {
                self.state.content = Content::EndedArchive;
                Ok(Step::Done)
            }
            Some(Ok(())) => Ok(Step::Unfinished),
            Some(Err(error @ UnpackError::Damaged(..))) => {
                self.state.content = Content::DamagedArchive;
                Err(ReadError::Content(format!("{error}; {REPLACE_IT}")))
            }
            Some(Err(error)) => Err(ReadError::Content(error.to_string())),
        }
    }

    /// Brings an archive's window a step nearer to the bookmark. Says whether that was a whole step's work.
    fn unpack(&mut self, trouble: &Trouble) -> io::Result<bool> {
        let bookmark = &mut self.state.bookmark;
        let Some(archive) =
            self.archive.as_mut().filter(|archive| !archive.reaches(bookmark.position.offset))
        else {
            return Ok(false);
        };
        archive.advance(bookmark.position.offset)?;
        if archive.reaches(bookmark.position.offset)
            && let Some(unread_bytes) = self.at_stake.take()
            && !bookmark.position.fits(archive.window())?
        {
            trouble.lose(&bookmark.path, unread_bytes, "overwritten");
            (bookmark.position, bookmark.records) = Default::default();
            archive.rewind();
        }
        Ok(archive.end().is_none())
    }
}

const REPLACE_IT: &str = "replace it with a good copy, which is read from its start, or remove it";
