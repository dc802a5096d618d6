//! The file being written.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use super::record::Record;
use crate::api::{ComponentError, CursorStore, CursorUpdate};
use crate::event::EventRef;
use crate::fs::{At, File, FileError, FileSystem, Open, Privacy, if_found};
use crate::sink::files::{self, WriteBuffer};
use crate::sink::serializer::{Encoder, Refusal, Serializer};

const KEPT_BUFFER_BYTES: usize = 8 << 20;

pub(super) struct Output {
    pub created: SystemTime,
    file: Box<dyn File>,
    record: Record,
    encoder: Encoder,
    buffer: WriteBuffer,
}

impl Output {
    /// Records and creates a file. `None` if another writer took the name first.
    pub fn create(
        fs: &dyn FileSystem,
        path: PathBuf,
        serializer: &Serializer,
        cursors: &dyn CursorStore,
    ) -> Result<Option<Self>, ComponentError> {
        let mut record = Record::planned(path);
        cursors.store(&[record.cursor()])?;
        let path = &record.path;
        let file = match fs.open(path, Open::CreateNew(Privacy::Umask)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                cursors.store(&[CursorUpdate::delete(record.key())])?;
                return Ok(None);
            }
            other => other.at("create", path)?,
        };
        fs.sync_dir(record.directory()).at("sync", record.directory())?;
        record.inode = Some(file.metadata().at("examine", path)?.id.inode);
        cursors.store(&[record.cursor()])?;
        let random = || fs.random().map(u128::from).at("draw a marker for", path);
        let encoder = serializer.begin_file(random()? << 64 | random()?);
        Ok(Some(Self { created: fs.now(), file, record, encoder, buffer: WriteBuffer::default() }))
    }

    pub fn key(&self) -> String {
        self.record.key()
    }

    /// Whether another program has moved, deleted, cut or extended the file. Asked once per sync.
    pub fn was_disturbed(&self, fs: &dyn FileSystem) -> Result<bool, FileError> {
        if !self.buffer.is_empty() {
            return Ok(false);
        }
        let found = if_found(fs.metadata(&self.record.path)).at("examine", &self.record.path)?;
        Ok(found.is_none_or(|found| {
            Some(found.id.inode) != self.record.inode || found.len != self.buffer.length()
        }))
    }

    #[inline]
    pub fn push(&mut self, event: EventRef<'_>) -> Result<(), Refusal> {
        self.encoder.push(event, &mut self.buffer.bytes)
    }

    /// Returns the cursor that covers all that was pushed.
    pub fn end_batch(&mut self) -> CursorUpdate {
        self.encoder.end_batch(&mut self.buffer.bytes);
        self.record.extend(self.buffer.length(), &self.buffer.bytes);
        self.record.cursor()
    }

    /// Commits the intent to write what was pushed. Of a long write it makes all but the last part.
    pub fn prepare(&mut self, fs: &dyn FileSystem, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        while !self.buffer.is_empty() {
            match cursors.store(&[self.buffer.intent().to_cursor(&self.key())]) {
                Ok(()) if self.buffer.has_several_parts() => self.write_part(fs)?,
                Err(refusal) if self.buffer.shorten_parts(&refusal) => {}
                stored => return Ok(stored?),
            }
        }
        Ok(())
    }

    pub fn sync(&mut self, fs: &dyn FileSystem) -> Result<(), FileError> {
        while !self.buffer.is_empty() {
            self.write_part(fs)?;
        }
        self.buffer.bytes.shrink_to(KEPT_BUFFER_BYTES);
        Ok(())
    }

    fn write_part(&mut self, fs: &dyn FileSystem) -> Result<(), FileError> {
        self.buffer
            .write_part(|bytes, offset| files::append(fs, &self.record.path, &*self.file, bytes, offset))
    }
}
