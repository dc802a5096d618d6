//! What `repair` has dealt with, kept in the channel's own cursors.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::origins::Origins;
use super::walk::numbers;
use super::{Error, Numbers};
use crate::api::CursorUpdate;
use crate::channel::file::Loss;
use crate::channel::file::view::{Gap, Put, REPAIR_OWNER, SegmentFile, View};

pub(super) const OWNER: &str = REPAIR_OWNER;
const SALVAGED: &str = "salvaged";
const RESOLVED: &str = "settled";
const INCARNATION: &str = "incarnation";
const LOST_KEYS: &str = "lost-keys";
const ORIGINS: &str = "origins";
const FILE: &str = "file/";
/// So many files are remembered after they were deleted, in case they turn up again.
const DELETED_FILES: usize = 256;

/// Its changes commit with the events that are put back, so none is put back twice.
#[derive(Debug, Default)]
pub(super) struct RepairHistory {
    /// The old numbers of the log's own events that were put back.
    pub salvaged: Numbers,
    /// For each stray or damaged file, the events in it that need no putting back any more.
    files: BTreeMap<String, Numbers>,
    stored_files: BTreeMap<String, Numbers>,
    origins: Origins,
    /// Those whose copies a salvage has found to be lost. This is not stored.
    owed_again: Origins,
    resolved: Resolved,
    /// The ids of the keys that were given up.
    lost_keys: BTreeSet<u32>,
    /// Those of them that are not among the keys given now.
    lacking_keys: BTreeSet<u32>,
    /// The events that a salvage has left where they are, for want of such a key. This is not stored.
    pub locked: Numbers,
}

/// Damage that is history. Any change to it makes it a finding again.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Resolved {
    /// Segment, offset, and the bounds of the events.
    losses: BTreeSet<[u64; 4]>,
    /// Segment, offset, and bad bytes.
    gaps: BTreeSet<[u64; 3]>,
}

impl RepairHistory {
    pub fn read(log: &View) -> Result<Self, Error> {
        let (mut history, mut last_repair) = (Self::default(), None::<u64>);
        for (_, key, value, _) in log.state().cursors.iter().filter(|(owner, ..)| *owner == OWNER) {
            let unknown = || Error::Cursor(key.to_owned());
            match key {
                SALVAGED => history.salvaged = value.json().ok_or_else(unknown)?,
                RESOLVED => history.resolved = value.json().ok_or_else(unknown)?,
                ORIGINS => history.origins = value.json().ok_or_else(unknown)?,
                LOST_KEYS => history.lost_keys = value.json().ok_or_else(unknown)?,
                INCARNATION => last_repair = Some(value.json().ok_or_else(unknown)?),
                _ if key.starts_with(FILE) => {
                    history.files.insert(key.to_owned(), value.json().ok_or_else(unknown)?);
                }
                _ => {}
            }
        }
        let mut undelivered = numbers(log.state().live.iter());
        log.losses().for_each(|loss| undelivered.insert(loss.events.clone()));
        history.origins = history.origins.of(&undelivered);
        history.lacking_keys = history.lost_keys.clone();
        history.lacking_keys.retain(|id| log.options.keys.with_id(*id).is_none());
        // A repair's own torn tail holds only copies, whose originals are offered again.
        if let Some(repair) = log.state().lineage.iter().find(|it| Some(it.id) == last_repair) {
            let segments = repair.first_segment..=repair.end.map_or(u64::MAX, |(last, _)| last);
            let torn = log.tails().filter(|loss| segments.contains(loss.segments.start()));
            torn.for_each(|loss| history.salvaged.insert(loss.events.clone()));
        }
        Ok(Self { stored_files: history.files.clone(), ..history })
    }

    pub fn has_given_up(&self, key_id: u32) -> bool {
        self.lost_keys.contains(&key_id)
    }

    /// Notes that these keys are given up, and returns what stores that.
    pub fn give_up(&mut self, key_ids: &[u32]) -> CursorUpdate {
        self.lost_keys.extend(key_ids);
        self.lacking_keys.extend(key_ids);
        CursorUpdate::json(LOST_KEYS, &self.lost_keys)
    }

    /// Whether the event must wait for a key that was given up.
    pub fn is_locked(&self, put: &Put<'_, '_>) -> bool {
        put.key_id().is_some_and(|id| self.lacking_keys.contains(&id))
    }

    /// Likewise, and then adds it to `locked`.
    pub fn leaves_locked(&mut self, put: &Put<'_, '_>) -> bool {
        let is_locked = self.is_locked(put);
        if is_locked {
            self.locked.insert(put.seq..put.seq + 1);
        }
        is_locked
    }

    /// Notes the number that an event gets as it is put back.
    pub fn note_copy(&mut self, file: &FileKey, original: u64, copy: u64, is_own: bool) {
        self.origins.add(&file.0, original, copy, is_own);
        // Should the lost copy read again, it is not wanted.
        self.lost_copy_of(file, original)
            .into_iter()
            .for_each(|lost| self.salvaged.insert(lost..lost.saturating_add(1)));
    }

    /// Whether the file has the originals of events that a repair has queued, and that are not delivered yet.
    pub fn has_copies_from(&self, file: &FileKey) -> bool {
        self.origins.has_file(&file.0)
    }

    /// Whether events that a repair has queued may still be there.
    pub fn has_copies(&self) -> bool {
        !self.origins.is_empty()
    }

    /// Has the originals put back again of those `lost` events that are copies. Says whether there are any.
    pub fn owe_again(&mut self, mut lost: Numbers) -> bool {
        self.salvaged.runs().for_each(|run| lost.remove(run));
        let mut kept = self.origins.copies();
        lost.runs().for_each(|run| kept.remove(run));
        (self.owed_again, self.origins) = (self.origins.of(&lost), self.origins.of(&kept));
        for (file, originals, is_own) in self.owed_again.originals() {
            if is_own {
                self.salvaged.remove(originals.clone());
            }
            self.files.get_mut(file).into_iter().for_each(|settled| settled.remove(originals.clone()));
        }
        !self.owed_again.is_empty()
    }

    /// The number of the event's copy, if that is lost.
    pub fn lost_copy_of(&self, file: &FileKey, original: u64) -> Option<u64> {
        self.owed_again.copy_of(&file.0, original)
    }

    pub fn has_loss(&self, loss: &Loss) -> bool {
        self.resolved.losses.contains(&loss_key(loss))
    }

    pub fn unresolved(&self, gaps: Vec<Gap>) -> impl Iterator<Item = Gap> {
        gaps.into_iter().filter(|gap| !self.resolved.gaps.contains(&gap_key(gap)))
    }

    /// Whether a repair has looked at the file.
    pub fn has_file(&self, file: &FileKey) -> bool {
        self.stored_files.contains_key(&file.0)
    }

    /// The events in the file that need no putting back.
    pub fn settled_in(&mut self, file: &FileKey) -> &mut Numbers {
        self.files.entry(file.0.clone()).or_default()
    }

    /// What must commit before a repair puts anything back. `log` is the channel as that repair opened it.
    pub fn begin(&mut self, log: &View) -> Vec<CursorUpdate> {
        let id = log.state().lineage.latest().map(|it| CursorUpdate::json(INCARNATION, &it.id));
        self.updates().into_iter().chain(id).collect()
    }

    /// What has changed since the last call.
    pub fn updates(&mut self) -> Vec<CursorUpdate> {
        let mut updates = vec![
            json_unless(self.salvaged.is_empty(), SALVAGED, &self.salvaged),
            json_unless(self.origins.is_empty(), ORIGINS, &self.origins),
        ];
        for (key, numbers) in &self.files {
            if self.stored_files.get(key) != Some(numbers) {
                self.stored_files.insert(key.clone(), numbers.clone());
                updates.push(CursorUpdate::json(key, numbers));
            }
        }
        updates
    }

    /// What ends a repair: the log's losses and these gaps become history.
    pub fn finish(&mut self, log: &View, gaps: &[Gap]) -> Vec<CursorUpdate> {
        let (losses, gaps) = (log.losses().map(loss_key).collect(), gaps.iter().map(gap_key).collect());
        self.origins = self.origins.of(&numbers(log.state().live.iter()));
        let mut updates = self.updates();
        updates.push(CursorUpdate::json(RESOLVED, &Resolved { losses, gaps }));
        let files = log.segments().values().chain(log.strays().iter().map(|it| &it.file));
        let present = BTreeSet::from_iter(files.map(|file| FileKey::of(file).0));
        let deleted = self.files.keys().rev().filter(|key| !present.contains(*key));
        updates.extend(deleted.skip(DELETED_FILES).map(CursorUpdate::delete));
        updates
    }
}

/// Names a segment and its copies, whatever they are renamed to.
pub(super) struct FileKey(String);

impl FileKey {
    pub fn of(file: &SegmentFile) -> Self {
        Self(format!("{FILE}{:010}-{:016x}", file.number, file.salt))
    }
}

fn json_unless(is_empty: bool, key: &str, value: &impl Serialize) -> CursorUpdate {
    if is_empty { CursorUpdate::delete(key) } else { CursorUpdate::json(key, value) }
}

fn loss_key(loss: &Loss) -> [u64; 4] {
    [*loss.segments.start(), loss.offset, loss.events.start, loss.events.end]
}

fn gap_key(gap: &Gap) -> [u64; 3] {
    [gap.segment, gap.offsets.start, gap.bad_bytes]
}
