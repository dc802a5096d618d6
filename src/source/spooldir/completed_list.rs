//! The files that were renamed when they had been read, with how far that was, so that late writes are found.
//!
//! The list is a file in the tracker directory: a version byte, then entries. Each is its length as a varint, the
//! file's first name with its length, a [`FileState`], and a CRC-32 of those two. The last entry of a name counts.
//! Nothing notes a removal: the files that are gone are left out when the list is written anew.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Config;
use super::marking::is_hidden;
use super::state::FileState;
use crate::api::ComponentError;
use crate::codec::{Decoder, Encoder};
use crate::fs::{At, FileId, Open, Privacy, if_found};
use crate::source::reading::{Problems, Stamp};

const VERSION: u8 = 1;
const MAX_LIST_BYTES: u64 = 4 << 30;
/// How many outdated entries the list may hold, beyond one for each file.
const SPARE_ENTRIES: usize = 100;
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct CompletedFile {
    /// The name that the file had in the spool.
    pub origin: PathBuf,
    pub state: FileState,
}

impl CompletedFile {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = Vec::new();
        Encoder(&mut bytes).path(&self.origin).raw(&self.state.encode());
        Encoder(out).bytes(&bytes).raw(&crc32fast::hash(&bytes).to_le_bytes());
    }

    fn decode(list: &mut Decoder<'_>) -> Option<Self> {
        let fields = &mut Decoder(list.bytes()?);
        (list.0.split_off(..4)? == crc32fast::hash(fields.0).to_le_bytes()).then_some(())?;
        Some(Self { origin: fields.path()?, state: FileState::decode(fields.byte()?, fields)? })
    }
}

#[derive(Default)]
pub(super) struct CompletedList {
    own_prefix: String,
    path: PathBuf,
    entries: BTreeMap<PathBuf, CompletedFile>,
    /// The size of the files that wait for their deletion.
    pub hidden_bytes: u64,
    unsaved: Vec<u8>,
    /// How many entries the file has, with the unsaved ones.
    stored_entries: usize,
    /// The file and its length, while it can be added to.
    stored: Option<(FileId, u64)>,
    /// The last failure to save, and its time.
    failure: Option<(String, Stamp)>,
}

impl CompletedList {
    pub fn load(config: &Config, problems: &mut Problems) -> Result<Self, ComponentError> {
        let (fs, own_prefix) = (&*config.environment.fs, config.own_prefix.clone());
        let path = config.settings.tracker_dir.join(format!("{own_prefix}completed"));
        let mut list = Self { own_prefix, path: path.clone(), ..Self::default() };
        let found = match fs.metadata(&path) {
            // No list can have been written there. Saving says what is wrong.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotADirectory) => {
                None
            }
            other => if_found(other).at("examine", &path)?,
        };
        let Some(found) = found else { return Ok(list) };
        let bytes = fs.read_file(&path, MAX_LIST_BYTES).at("read", &path)?;
        let mut rest = Decoder(&bytes);
        if rest.byte() > Some(VERSION) {
            let advice = "is damaged or from a newer logchute; run that, or remove the file";
            return Err(ComponentError::setup(format!("{} {advice}", path.display())));
        }
        while !rest.is_empty() {
            let Some(entry) = CompletedFile::decode(&mut rest) else {
                log::warn!(
                    "{} ends in an unfinished or damaged entry; late writes to the files that it named are not found",
                    path.display()
                );
                return Ok(list);
            };
            list.remember(entry);
        }
        // The last run may have died before it synced the list's name. If that fails, the next save writes it anew.
        let dir = &config.settings.tracker_dir;
        let is_durable = problems.or_log("sync", dir, fs.sync_dir(dir)).is_some();
        list.stored = Some((found.id, bytes.len() as u64)).filter(|_| is_durable && !bytes.is_empty());
        Ok(list)
    }

    pub fn get(&self, path: &Path) -> Option<&CompletedFile> {
        self.entries.get(path)
    }

    /// The names in order, beginning behind `last` and coming round to it.
    pub fn paths_after(&self, last: &Path) -> impl Iterator<Item = &PathBuf> {
        let later = self.entries.range::<Path, _>((Bound::Excluded(last), Bound::Unbounded));
        later
            .chain(self.entries.range::<Path, _>((Bound::Unbounded, Bound::Included(last))))
            .map(|(path, _)| path)
    }

    /// Adds or replaces an entry. It is durable after the next [`save`](Self::save).
    pub fn insert(&mut self, entry: CompletedFile) {
        entry.encode(&mut self.unsaved);
        self.remember(entry);
    }

    pub fn remove(&mut self, path: &Path) -> Option<CompletedFile> {
        self.entries.remove(path).inspect(|entry| self.hidden_bytes -= self.hidden_len(entry))
    }

    fn remember(&mut self, entry: CompletedFile) {
        self.remove(&entry.state.bookmark.path);
        self.hidden_bytes += self.hidden_len(&entry);
        self.stored_entries += 1;
        self.entries.insert(entry.state.bookmark.path.clone(), entry);
    }

    fn hidden_len(&self, entry: &CompletedFile) -> u64 {
        if is_hidden(&self.own_prefix, &entry.state.bookmark.path) { entry.state.len } else { 0 }
    }

    /// A failure holds no file up: the entries stay in memory, and are written when that works again.
    pub fn save(&mut self, config: &Config, problems: &mut Problems) {
        let is_bloated = self.stored_entries > 2 * self.entries.len() + SPARE_ENTRIES;
        if self.unsaved.is_empty() && self.failure.is_none() && !is_bloated {
            return;
        }
        let now = config.now();
        if self.failure.as_ref().is_none_or(|(_, at)| now.distance(*at) >= RETRY) {
            self.stored.take_if(|_| is_bloated);
            let saved =
                self.append(config).and_then(|done| if done { Ok(()) } else { self.write_anew(config) });
            self.failure = saved.at("write", &self.path).err().map(|error| (error.to_string(), now));
        }
        self.unsaved.clear();
        match &self.failure {
            Some((error, _)) => problems.stall(
                &self.path,
                format_args!("{error}; late writes to completed files would be missed after a restart"),
            ),
            None => problems.clear(&self.path),
        }
    }

    /// False if the file is not as it was left.
    fn append(&mut self, config: &Config) -> io::Result<bool> {
        let Some((id, len)) = self.stored.take() else { return Ok(false) };
        let Some(file) = if_found(config.environment.fs.open(&self.path, Open::Write))? else {
            return Ok(false);
        };
        if file.metadata().map(|found| (found.id, found.len))? != (id, len) {
            return Ok(false);
        }
        file.write_all_at(&self.unsaved, len)?;
        file.sync()?;
        self.stored = Some((id, len + self.unsaved.len() as u64));
        Ok(true)
    }

    fn write_anew(&mut self, config: &Config) -> io::Result<()> {
        let (fs, mut bytes) = (&*config.environment.fs, vec![VERSION]);
        self.entries.values().for_each(|entry| entry.encode(&mut bytes));
        fs.create_dirs(&config.settings.tracker_dir, Privacy::Umask)?;
        fs.replace_file(&self.path, &bytes, Privacy::Umask)?;
        (self.stored, self.stored_entries) =
            (Some((fs.metadata(&self.path)?.id, bytes.len() as u64)), self.entries.len());
        Ok(())
    }
}
