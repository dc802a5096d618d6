//! What must hold, whatever the operator has done. It learns from commits and from the files' bytes alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{EventId, Take};
use logchute::channel::file::{LossCause, Options};

use super::files::{Files, events, stem};
use crate::scenarios::body;

/// One for a channel and all its clones.
#[derive(Default)]
pub struct Judge {
    /// The events that were acknowledged, and that no take has tried to commit.
    pub owed: BTreeSet<u64>,
    /// Damage may cost events, and the snapshots that tell their ids.
    pub allows_damage: bool,
    events: BTreeMap<EventId, u64>,
    ids: BTreeMap<u64, EventId>,
}

impl Judge {
    /// Takes up to `most` events and checks their ids. `None` if the channel fails.
    pub fn take(&mut self, channel: &FileChannel, most: usize, commits: bool) -> Option<BTreeSet<u64>> {
        let mut take = channel.begin_take();
        take.take_batch(most, Duration::ZERO).ok()?;
        let mut taken = BTreeSet::new();
        for (index, event) in take.events().iter().enumerate() {
            let (number, id) = (events(event.body).pop_first().unwrap(), take.event_id(index).unwrap());
            assert!(event.body == body(number).as_bytes() && taken.insert(number), "event {number}");
            assert_eq!(*self.events.entry(id).or_insert(number), number, "{id} names two events");
            let first_id = *self.ids.entry(number).or_insert(id);
            assert!(first_id == id || self.allows_damage, "event {number} was {first_id}, and is {id}");
        }
        if commits {
            self.owed.retain(|number| !taken.contains(number));
            take.commit().ok()?;
        }
        Some(taken)
    }

    /// No file that held an owed event has been recycled or replaced.
    pub fn check_kept(&self, before: &Files, after: &Files) {
        let held = |files| {
            let each =
                self.owed_in(files).flat_map(|(_, stem, owed)| owed.into_iter().map(move |it| (stem, it)));
            BTreeSet::from_iter(each)
        };
        if !self.allows_damage {
            assert_eq!(held(before).difference(&held(after)).next(), None, "an event's file is gone");
        }
    }

    /// Each owed event that was in a `.wal` file is queued. Or else it was given up openly, and its file is set aside.
    pub fn check_queued(
        &self,
        options: &Options,
        [before, after]: [&Files; 2],
        channel: &FileChannel,
        queued: &BTreeSet<u64>,
    ) {
        let is_wal = |path: &Path| path.extension().unwrap() == "wal";
        let is_listed = |path: &Path| options.data_dirs.iter().any(|dir| path.starts_with(dir));
        for (path, name, owed) in self.owed_in(before).filter(|(path, ..)| is_wal(path) && is_listed(path)) {
            let Some(number) = owed.difference(queued).next().filter(|_| !self.allows_damage) else {
                continue;
            };
            let segment = name[..10].parse().unwrap();
            let losses = channel.losses();
            let is_reported = losses
                .iter()
                .any(|it| it.cause != LossCause::DiscardedTail && it.segments.contains(&segment));
            let is_set_aside = after.keys().any(|it| stem(it) == Some(name) && !is_wal(it));
            assert!(
                (options.accept_missing_log || is_reported) && is_set_aside,
                "event {number} in {path:?} is not queued: {losses:?}"
            );
        }
    }

    fn owed_in<'f>(&self, files: &'f Files) -> impl Iterator<Item = (&'f PathBuf, &'f str, BTreeSet<u64>)> {
        files.iter().filter_map(|(path, bytes)| Some((path, stem(path)?, &events(bytes) & &self.owed)))
    }
}
