//! The keys that a stored channel needs, and events that are decrypted only on demand.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use super::log::View;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::cipher::{DecryptError, Decryptor, KeyName, StoredEvent};
use crate::channel::file::format::layout::SegmentFile;
use crate::channel::file::format::lineage::{Lineage, tag};
use crate::channel::file::format::record::Record;
use crate::channel::file::options::Options;
use crate::channel::file::read::replay::read_preamble;
use crate::channel::file::read::window::ReadPolicy;
use crate::event::EventRef;
use crate::keys::Keys;

impl View {
    /// The key that the channel last encrypted with.
    pub fn active_key(&self) -> Option<&KeyName> {
        self.state().lineage.latest()?.key.as_ref()
    }

    /// The keys of the cursors and the queued events, newest first.
    pub fn keys_in_use(&self) -> impl Iterator<Item = &KeyName> {
        let (state, mut next_seq) = (self.state(), u64::MAX);
        state.lineage.iter().rev().filter_map(move |it| {
            let end = std::mem::replace(&mut next_seq, it.first_seq);
            it.key.as_ref().filter(|_| it.end.is_none() || state.live.overlaps(it.first_seq, end))
        })
    }

    /// The names of those keys, and of the retained events' keys.
    pub fn key_names(&self) -> Result<BTreeSet<String>, OpenError> {
        let mut names = BTreeSet::from_iter(self.keys_in_use().map(|key| key.name.clone()));
        let mut seen = BTreeSet::new();
        let files = self.retained().chain(self.used_segments().filter(|_| self.state().retention.is_on()));
        for file in files.filter(|file| seen.insert(tag(file.number, file.salt))) {
            if let Some(mut scanner) = self.scanner(file, ReadPolicy::Retry)?
                && let (_, Some(snapshot)) = read_preamble(&mut scanner)?
            {
                names.extend(snapshot.state.lineage.latest().and_then(|it| Some(it.key.clone()?.name)));
            }
        }
        Ok(names)
    }

    /// Refuses unless the keys would open the channel.
    pub fn check_keys(&self) -> Result<(), OpenError> {
        self.found.check_keys(&self.options)
    }

    /// Likewise, for a channel that goes on without the keys that have these ids.
    pub fn check_keys_except(&self, lost_key_ids: &[u32]) -> Result<(), OpenError> {
        self.found.check_keys(&Options { lost_key_ids: lost_key_ids.to_vec(), ..self.options.clone() })
    }

    /// The keys that the channel remembers having encrypted with, each once.
    pub fn known_keys(&self) -> Vec<KeyName> {
        let mut seen = BTreeSet::new();
        let mut keys = names_in(&self.state().lineage);
        keys.retain(|key| seen.insert((key.id, key.name.clone())));
        keys
    }

    /// The numbers that were given out while this key encrypted.
    pub fn numbers_under(&self, id: u32) -> impl Iterator<Item = Range<u64>> {
        let mut next_seq = self.state().next_seq;
        self.state().lineage.iter().rev().filter_map(move |it| {
            let end = std::mem::replace(&mut next_seq, it.first_seq);
            it.key.as_ref().filter(|key| key.id == id).map(|_| it.first_seq..end)
        })
    }

    /// Adds the key's name to an error that has only its id.
    pub fn naming_key(&self, error: OpenError) -> OpenError {
        let OpenError::Decrypt { path, cause } = error else { return error };
        OpenError::Decrypt { path, cause: named(cause, &self.known_keys(), &self.options.keys) }
    }

    /// Whether [`state`](Self::state) lacks the encrypted cursors.
    pub fn hides_cursors(&self) -> bool {
        self.found.replay.undecrypted.is_some()
    }
}

/// Decrypts what one file holds, and names the key that it lacks.
pub(crate) struct FileKeys<'v> {
    keys: &'v Keys,
    decryptor: Decryptor,
    path: PathBuf,
    names: Vec<KeyName>,
}

impl<'v> FileKeys<'v> {
    pub fn new(view: &'v View, file: &SegmentFile) -> Self {
        let (keys, names) = (&view.options.keys, names_in(&view.state().lineage));
        Self { keys, decryptor: Decryptor::new(keys), path: file.path(), names }
    }

    /// The file's own snapshot knows keys that the channel has forgotten.
    pub fn learn(&mut self, record: &Record) {
        if let Record::Snapshot(snapshot) = record {
            self.names = names_in(&snapshot.state.lineage);
        }
    }

    pub fn event<'a>(&'a mut self, stored: StoredEvent<'a>) -> Result<EventRef<'a>, OpenError> {
        let Self { keys, decryptor, path, names } = self;
        decryptor
            .event(stored)
            .map_err(|cause| OpenError::Decrypt { path: path.clone(), cause: named(cause, names, keys) })
    }

    /// The record that an encrypted one stands for, if the keys open it.
    pub fn record(&mut self, record: Record) -> Record {
        self.learn(&record);
        match record {
            Record::EncryptedCursor(_) => record.clone().decrypted(&mut self.decryptor).unwrap_or(record),
            other => other,
        }
    }
}

fn named(cause: DecryptError, names: &[KeyName], keys: &Keys) -> DecryptError {
    let is_meant = |key: &&KeyName| matches!(cause, DecryptError::MissingKey { id, .. } if id == key.id);
    names.iter().find(is_meant).and_then(|key| keys.check_has(key).err()).unwrap_or(cause)
}

fn names_in(lineage: &Lineage) -> Vec<KeyName> {
    lineage.iter().filter_map(|it| it.key.clone()).collect()
}

/// An intact event in a file. Only its contents need a key.
pub(crate) struct Put<'a, 'v> {
    pub seq: u64,
    pub offset: u64,
    pub(super) stored: StoredEvent<'a>,
    pub(super) keys: &'a mut FileKeys<'v>,
}

impl<'a> Put<'a, '_> {
    pub fn is_encrypted(&self) -> bool {
        matches!(self.stored, StoredEvent::Encrypted(_))
    }

    pub fn key_id(&self) -> Option<u32> {
        self.stored.key_id()
    }

    pub fn event(self) -> Result<EventRef<'a>, OpenError> {
        self.keys.event(self.stored)
    }
}
