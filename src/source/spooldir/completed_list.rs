//! The files that were renamed when they had been read, with how far that was, so that late writes are found.
//!
//! The list is a file in the tracker directory: a version byte, then records. Each is its length as a varint, the
//! file's first name with its length, a [`FileState`], and a CRC-32 of those two. The last record of a name counts.
//! Nothing records a removal: the files that are gone are left out when the list is written anew.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Plan;
use super::completion::is_held;
use super::state::FileState;
use crate::api::ComponentError;
use crate::codec::{Decoder, Encoder};
use crate::fs::{At, FileId, Open, Privacy, if_found};
use crate::source::reading::{Problems, Stamp};

const VERSION: u8 = 1;
const MAX_LIST_BYTES: u64 = 4 << 30;
/// How many outdated records the list may hold, beyond one for each file.
const SPARE_RECORDS: usize = 100;
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Record {
    /// The name that the file had in the spool.
    pub origin: PathBuf,
    pub state: FileState,
}

impl Record {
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
    records: BTreeMap<PathBuf, Record>,
    /// The size of the files that wait for their deletion.
    held_bytes: u64,
    unsaved: Vec<u8>,
    /// How many records the file has, with the unsaved ones.
    stored_records: usize,
    /// The file and its length, while it can be added to.
    stored: Option<(FileId, u64)>,
    /// The last failure to save, and its time.
    failure: Option<(String, Stamp)>,
}

impl CompletedList {
    pub fn load(plan: &Plan) -> Result<Self, ComponentError> {
        let (fs, own_prefix) = (&*plan.environment.fs, plan.own_prefix.clone());
        let path = plan.settings.tracker_dir.join(format!("{own_prefix}completed"));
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
            let Some(record) = Record::decode(&mut rest) else {
                log::warn!(
                    "{} ends in an unfinished or damaged record; late writes to the files that it named are not found",
                    path.display()
                );
                return Ok(list);
            };
            list.remember(record);
        }
        list.stored = Some((found.id, bytes.len() as u64)).filter(|_| !bytes.is_empty());
        Ok(list)
    }

    pub fn get(&self, path: &Path) -> Option<&Record> {
        self.records.get(path)
    }

    /// The names in order, beginning behind `last` and coming round to it.
    pub fn paths_after(&self, last: &Path) -> impl Iterator<Item = &PathBuf> {
        let later = self.records.range::<Path, _>((Bound::Excluded(last), Bound::Unbounded));
        later
            .chain(self.records.range::<Path, _>((Bound::Unbounded, Bound::Included(last))))
            .map(|(path, _)| path)
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// Adds or replaces a record. It is durable after the next [`save`](Self::save).
    pub fn insert(&mut self, record: Record) {
        record.encode(&mut self.unsaved);
        self.remember(record);
    }

    pub fn remove(&mut self, path: &Path) -> Option<Record> {
        self.records.remove(path).inspect(|record| self.held_bytes -= self.held_len(record))
    }

    fn remember(&mut self, record: Record) {
        self.remove(&record.state.bookmark.path);
        self.held_bytes += self.held_len(&record);
        self.stored_records += 1;
        self.records.insert(record.state.bookmark.path.clone(), record);
    }

    fn held_len(&self, record: &Record) -> u64 {
        if is_held(&self.own_prefix, &record.state.bookmark.path) { record.state.len } else { 0 }
    }

    /// A failure holds no file up: the records stay in memory, and are written when that works again.
    pub fn save(&mut self, plan: &Plan, problems: &mut Problems) {
        let is_bloated = self.stored_records > 2 * self.records.len() + SPARE_RECORDS;
        if self.unsaved.is_empty() && self.failure.is_none() && !is_bloated {
            return;
        }
        let now = plan.now();
        if self.failure.as_ref().is_none_or(|(_, at)| now.distance(*at) >= RETRY) {
            self.stored.take_if(|_| is_bloated);
            let saved = self.append(plan).and_then(|done| if done { Ok(()) } else { self.write_anew(plan) });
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
    fn append(&mut self, plan: &Plan) -> io::Result<bool> {
        let Some((id, len)) = self.stored.take() else { return Ok(false) };
        let Some(file) = if_found(plan.environment.fs.open(&self.path, Open::Write))? else {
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

    fn write_anew(&mut self, plan: &Plan) -> io::Result<()> {
        let (fs, mut bytes) = (&*plan.environment.fs, vec![VERSION]);
        self.records.values().for_each(|record| record.encode(&mut bytes));
        fs.create_dirs(&plan.settings.tracker_dir, Privacy::Umask)?;
        fs.replace_file(&self.path, &bytes, Privacy::Umask)?;
        (self.stored, self.stored_records) =
            (Some((fs.metadata(&self.path)?.id, bytes.len() as u64)), self.records.len());
        Ok(())
    }
}
