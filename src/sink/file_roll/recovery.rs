//! Tidying the files that were open at a crash or a failure.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::record::Record;
use crate::api::{ComponentError, CursorStore, CursorUpdate, Environment};
use crate::fs::{At, FileError, FileSystem, Open, if_found};
use crate::sink::files::{Intent, length_to_keep};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// With more files than this that cannot be tidied the disk is at fault, and the sink begins no more.
const MAX_LEFTOVERS: usize = 100;

/// The files that are still to be tidied. One that cannot be is tried again, and holds up no events.
#[derive(Default)]
pub(super) struct Recovery {
    leftovers: Vec<(Record, Option<Intent>)>,
    last_try: Option<SystemTime>,
}

impl Recovery {
    pub fn load(cursors: &dyn CursorStore) -> Result<Self, ComponentError> {
        let pairs = Intent::pair_up(cursors.load()?)?.into_iter();
        let leftovers = pairs.map(|(cursor, intent)| Ok((Record::from_cursor(&cursor)?, intent)));
        Ok(Self { leftovers: leftovers.collect::<Result<_, ComponentError>>()?, last_try: None })
    }

    pub fn is_due(&self, fs: &dyn FileSystem) -> bool {
        let is_recent = |last| fs.now().duration_since(last).is_ok_and(|age| age < RETRY_INTERVAL);
        !self.leftovers.is_empty() && !self.last_try.is_some_and(is_recent)
    }

    /// Tries each file. `next` is where the sink would write now.
    pub fn run(
        &mut self,
        env: &Environment,
        cursors: &dyn CursorStore,
        next: &Path,
    ) -> Result<(), ComponentError> {
        self.last_try = Some(env.fs.now());
        for (record, intent) in std::mem::take(&mut self.leftovers) {
            let (key, directory) = (record.key(), record.directory());
            let sync = |()| if_found(env.fs.sync_dir(directory)).at("sync", directory);
            match tidy(&*env.fs, &record, intent.as_ref()).and_then(sync) {
                Ok(_) => {}
                // The sink may have been moved off a disk that will never work again.
                Err(error) if record.path.parent() != next.parent() => log::warn!(
                    "giving up on {}, in a former directory; its last events may be written again: {error}",
                    record.path.display()
                ),
                Err(error) if self.leftovers.len() == MAX_LEFTOVERS => return Err(error.into()),
                Err(error) => {
                    let message = format!("{error}; until that works, the file may end in repeated events");
                    if env.stalls.report(&key, &message) {
                        log::warn!("sink {}: {message}", env.name);
                    }
                    self.leftovers.push((record, intent));
                    continue;
                }
            }
            env.stalls.clear(&key);
            cursors.store(&deletions(key))?;
        }
        Ok(())
    }
}

/// Forgets the file whose cursor has this key.
pub(super) fn deletions(key: String) -> [CursorUpdate; 2] {
    [Intent::deletion(&key), CursorUpdate::delete(key)]
}

/// Durably cuts off what will be written again, and removes the file if nothing else is in it.
fn tidy(fs: &dyn FileSystem, record: &Record, mut intent: Option<&Intent>) -> Result<(), FileError> {
    let path = &record.path;
    let Some(found) = if_found(fs.metadata(path)).at("examine", path)? else { return Ok(()) };
    // With no intent nothing is cut, so the file need not even be readable.
    let file = intent.map(|_| fs.open(path, Open::Read)).transpose().at("open", path)?;
    if let Some(file) = &file
        && !record.describes(&**file).at("read", path)?
    {
        intent = None;
    }
    let read = |buffer: &mut [u8], offset| match &file {
        Some(file) if file.read_full_at(buffer, offset)? == buffer.len() => Ok(()),
        _ => Err(io::Error::from(ErrorKind::UnexpectedEof)),
    };
    let kept = length_to_keep(path.display(), record.len, found.len, intent, read).at("read", path)?;
    if kept == 0 && record.len == 0 {
        return fs.remove_file(path).at("remove", path);
    }
    if kept < found.len {
        fs.open(path, Open::Write).and_then(|file| file.set_len(kept)).at("cut back", path)?;
    }
    // Also where the length is right: a process that was killed may have cut without syncing.
    file.map_or(Ok(()), |file| file.sync().at("sync", path))
}
