//! One spooled file while it is read: where to go on in it, and the next step.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::archive::Archive;
use super::avro::MARKER_BYTES;
use super::cursors::count_loss;
use super::deserializer::{self, DeserializerKind};
use super::state::{Content, FileState};
use super::{Config, java};
use crate::api::Intake;
use crate::event::HeaderBuf;
use crate::fs::{File, Metadata, has_writer};
use crate::source::reading::{BatchWriter, FileReader, Input, Position, Problems, Progress, ReadError};
use crate::unpack::UnpackError;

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
    config: Arc<Config>,
    pub file: Arc<dyn File>,
    /// As it was when it was opened.
    pub metadata: Metadata,
    pub state: FileState,
    /// The key of its cursor.
    pub key: String,
    headers: HeaderBuf,
    archive: Option<Archive>,
    plugin: Option<java::Reader>,
    /// In an archive, until the bookmark has been reached and checked: what is lost if it does not fit.
    unverified: Option<u64>,
    /// Whether an event may end where the file does.
    is_closed: bool,
    /// How long it had been quiet when it was opened.
    quiet: Duration,
}

impl OpenFile {
    /// The file from its start. Its events name it `origin`.
    pub fn new(
        config: &Arc<Config>,
        file: Arc<dyn File>,
        metadata: Metadata,
        path: &Path,
        origin: &Path,
        key: String,
    ) -> io::Result<Self> {
        let (settings, mut headers) = (&config.settings, HeaderBuf::new());
        if settings.file_header {
            headers.set(&settings.file_header_key, &origin.to_string_lossy());
        }
        if settings.basename_header {
            let name = origin.file_name().unwrap_or_default();
            headers.set(&settings.basename_header_key, &name.to_string_lossy());
        }
        let archive = if settings.decompress { Archive::open(&file)? } else { None };
        let content = if archive.is_some() { Content::Archive } else { Content::Plain };
        // The file has been quiet for `quietPeriod` already.
        let is_closed = config.has_timed_out(&metadata) || has_writer(path, metadata.id) != Some(true);
        let state = FileState { content, ..FileState::new(path.to_owned(), &metadata) };
        let (config, quiet) = (Arc::clone(config), config.quiet_time(&metadata));
        Ok(Self {
            config,
            file,
            metadata,
            state,
            key,
            headers,
            archive,
            plugin: None,
            unverified: None,
            is_closed,
            quiet,
        })
    }

    pub fn path(&self) -> &Path {
        &self.state.bookmark.path
    }

    /// How many bytes have been unpacked since it was opened, if it is an archive.
    pub fn unpacked(&self) -> Option<u64> {
        self.archive.as_ref().map(|archive| archive.contents.end())
    }

    /// Goes on where `earlier` ended. False if the file no longer has the bytes that were read.
    pub fn resume(&mut self, earlier: &FileState) -> io::Result<bool> {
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
        if is_covered || fits && position.offset > 0 && self.config.deserializes(DeserializerKind::Blob) {
            (self.archive, self.state.content) = (None, earlier.content);
        }
        if self.archive.is_some() {
            self.unverified = Some(if fits { 0 } else { earlier.unread_bytes() });
        } else if !fits {
            return Ok(false);
        }
        (self.state.bookmark.position, self.state.bookmark.records) = (position, earlier.bookmark.records);
        Ok(true)
    }

    /// Goes on at an offset that Flume had reached, unless it is past the end.
    pub fn resume_at(&mut self, offset: u64) -> io::Result<()> {
        // In an Avro file, Flume's is that of the marker before a block.
        let is_at_marker = self.config.deserializes(DeserializerKind::Avro) && offset > 0;
        let offset = if is_at_marker { offset.saturating_add(MARKER_BYTES as u64) } else { offset };
        let mut earlier = FileState::new(self.path().to_owned(), &self.metadata);
        earlier.bookmark.position =
            Position::capture(&*self.file, offset.min(self.metadata.len + 1))?.unwrap_or_default();
        self.resume(&earlier).map(drop)
    }

    /// Sends the next part of the file.
    pub fn step(
        &mut self,
        lines: &mut FileReader,
        puts: &mut BatchWriter,
        intake: &dyn Intake,
        problems: &Problems,
    ) -> Result<Step, ReadError> {
        match self.state.content {
            Content::DamagedArchive => return Err(damaged("it is a damaged archive")),
            Content::EndedArchive => return Ok(Step::Done),
            Content::Plain | Content::Archive => {}
        }
        let now = self.file.metadata()?;
        if now != self.metadata {
            self.state.grow_to(now.len);
            return Err(ReadError::Changed);
        }
        let is_pause_due = self.unpack(problems)?;
        let more = if is_pause_due { Step::Pause } else { Step::More };
        let (file, len, at_end, quiet): (&dyn File, _, _, _) = match &self.archive {
            None => (&*self.file, self.metadata.len, self.is_closed, self.quiet),
            Some(archive) if !archive.reaches(self.state.bookmark.position.offset) => return Ok(more),
            Some(archive) if self.config.deserializes(DeserializerKind::Line) && archive.is_tar()? => {
                return Err(ReadError::Content("it holds a tar archive; extract that into the spool".into()));
            }
            Some(Archive { contents, end, .. }) => {
                (contents, contents.end(), matches!(end, Some(Ok(()))), Duration::ZERO)
            }
        };
        // A file with a record that is held back is opened again at each listing, so `hold` needs no timer.
        let (headers, key, bookmark, hold) =
            (self.headers.view(), &*self.key, &mut self.state.stored(), None);
        let puts_left = u64::MAX;
        let mut input = Input {
            file,
            len,
            at_end,
            quiet,
            hold,
            scanned_to: 0,
            headers,
            key,
            bookmark,
            puts_left,
            before_put: &mut |_| (),
            puts,
            intake,
        };
        let progress = deserializer::read(&self.config, lines, &mut self.plugin, &mut input);
        let (has_put, sent) = (input.puts_left < puts_left, input.bookmark);
        (self.state.bookmark.position, self.state.bookmark.records) = (sent.position, sent.records);
        let (progress, is_at_end) = (progress?, sent.position.offset == len);
        let Some(archive) = &mut self.archive else {
            return Ok(match progress {
                Progress::More => Step::More,
                _ if is_at_end => Step::Done,
                _ => Step::Unfinished,
            });
        };
        archive.note_read(has_put);
        match archive.end.as_ref().filter(|_| progress == Progress::CaughtUp) {
            None => Ok(more),
            Some(Ok(())) if is_at_end => {
                self.state.content = Content::EndedArchive;
                Ok(Step::Done)
            }
            Some(Ok(())) => Ok(Step::Unfinished),
            Some(Err(error @ UnpackError::Damaged(..))) => {
                self.state.content = Content::DamagedArchive;
                Err(damaged(error))
            }
            Some(Err(error)) => Err(ReadError::Content(error.to_string())),
        }
    }

    /// Unpacks an archive a step further towards the bookmark. Says whether that was a whole step's work.
    fn unpack(&mut self, problems: &Problems) -> Result<bool, ReadError> {
        let bookmark = &mut self.state.bookmark;
        let Some(archive) =
            self.archive.as_mut().filter(|archive| !archive.reaches(bookmark.position.offset))
        else {
            return Ok(false);
        };
        archive.advance(bookmark.position.offset)?;
        if archive.reaches(bookmark.position.offset)
            && let Some(unread_bytes) = self.unverified.take()
            && !bookmark.position.fits(&archive.contents)?
        {
            count_loss(problems, &bookmark.path, unread_bytes, "overwritten");
            (bookmark.position, bookmark.records) = Default::default();
            *archive = Archive::open(&self.file)?.ok_or(ReadError::Changed)?;
        }
        Ok(archive.end.is_none())
    }
}

fn damaged(how: impl std::fmt::Display) -> ReadError {
    ReadError::Content(format!(
        "{how}; replace it with a good copy, which is read from its start, or remove it"
    ))
}
