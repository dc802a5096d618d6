//! Choosing what to resume from: the channel's cursors, the position file, or Flume's positions in that.
//!
//! The cursors win over a position file that they were copied to, even if they are behind it: the channel has
//! then been restored or damaged, and the lines in between must be read again. The position file wins if it comes
//! from a later run on another channel, or from Flume.

use std::collections::HashMap;
use std::time::Duration;

use super::Config;
use super::files::Key;
use super::position_file::PositionFile;
use super::state::{Baseline, TailState};
use super::tracked::TrackedFile;
use crate::api::{ComponentError, Cursor, CursorUpdate};
use crate::codec::{Decoder, Encoder};
use crate::source::reading::{Bookmark, Stamp};

/// How far the clock of a file server may be behind this host's.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// What holds for a whole set of entries. Its cursor says that the others are complete, even if there are none.
#[derive(Clone, Copy, Default)]
pub(super) struct Manifest {
    /// When the channel was given these entries. It tells them from the entries of any other channel.
    pub started: Stamp,
    /// A time at which every file had been looked at.
    pub active: Stamp,
    pub history_before: Stamp,
    /// The checksum of the groups, if all their generations have entries. Earlier releases kept fewer.
    pub groups: Option<u32>,
}

impl Manifest {
    pub const KEY: &str = "taildir";

    /// The fields in order, as varints. Earlier releases stored only the first.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let out = &mut Encoder(&mut bytes);
        out.number(self.started.0).number(self.active.0).number(self.history_before.0);
        self.groups.into_iter().for_each(|groups| _ = out.number(groups));
        bytes
    }

    pub fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        let [started, active, history_before] = [(); 3].map(|()| Stamp(fields.number().unwrap_or(0)));
        let manifest = Self { started, active, history_before, groups: fields.number() };
        (version == Bookmark::VERSION).then_some(manifest)
    }

    pub fn cursor(&self) -> CursorUpdate {
        CursorUpdate::set(Self::KEY, Bookmark::VERSION, self.encode())
    }
}

/// One complete set of entries.
#[derive(Default)]
pub(super) struct Positions {
    pub manifest: Manifest,
    /// Flume's have no keys.
    pub bookmarks: Vec<(Option<Key>, Bookmark)>,
}

impl Positions {
    /// A time at which the source that kept them was running.
    fn last_activity(&self, now: Stamp) -> Stamp {
        let times = self.bookmarks.iter().map(|(_, bookmark)| bookmark.modified).filter(|time| *time <= now);
        times.chain([self.manifest.started, self.manifest.active]).max().unwrap_or_default()
    }

    /// Flume's positions, if Flume has run since these were kept and has got further.
    fn overtaken_by(&self, flume: &Self, now: Stamp) -> Option<Self> {
        let identity = |bookmark: &Bookmark| (bookmark.inode, bookmark.created);
        let ours: HashMap<_, _> = self.bookmarks.iter().map(|(_, ours)| (identity(ours), ours)).collect();
        let ahead = |theirs: &Bookmark| {
            ours.get(&identity(theirs)).copied().filter(|ours| ours.position.offset >= theirs.position.offset)
        };
        let is_later = flume.manifest.active > self.last_activity(now);
        (is_later && flume.bookmarks.iter().any(|(_, theirs)| ahead(theirs).is_none())).then(|| {
            let further = flume.bookmarks.iter().map(|(_, theirs)| ahead(theirs).unwrap_or(theirs).clone());
            Self::of_flume(flume.manifest.active, further.collect())
        })
    }

    pub fn of_flume(written: Stamp, bookmarks: Vec<Bookmark>) -> Self {
        // Their times are of now, and do not say when Flume last looked.
        let manifest = Manifest { active: written, ..Manifest::default() };
        Self { manifest, bookmarks: bookmarks.into_iter().map(|bookmark| (None, bookmark)).collect() }
    }
}

pub(super) struct ResumePoint {
    pub manifest: Manifest,
    /// Whether the entries come from anywhere but the channel.
    pub is_new_to_channel: bool,
    /// Whether the channel has an older, complete set.
    pub replaces_cursors: bool,
    pub skips_to_end: bool,
}

impl ResumePoint {
    /// Fills `state` with the entries to resume from.
    pub fn of(
        config: &Config,
        cursors: &[Cursor],
        position_file: Option<&PositionFile>,
        state: &mut TailState,
    ) -> Result<Self, ComponentError> {
        let (now, mut manifest, mut bookmarks) = (config.now(), None, Vec::new());
        for cursor in cursors {
            if cursor.key == Manifest::KEY {
                manifest = Some(cursor.decode(Manifest::decode)?);
            } else {
                let key = cursor.key.parse().ok();
                let bookmark = cursor.decode(|version, fields| key.and(Bookmark::decode(version, fields)))?;
                bookmarks.push((key, bookmark));
            }
        }
        let keys: Vec<Key> = bookmarks.iter().filter_map(|(key, _)| *key).collect();
        let in_channel = manifest.map(|manifest| Positions { manifest, bookmarks });

        let has_cursors = in_channel.is_some();
        let loaded = position_file.map(|file| file.load(has_cursors, &mut state.problems));
        let (own, flume) = loaded.transpose()?.unwrap_or_default();
        let is_later = |own: &Positions| {
            in_channel.as_ref().is_none_or(|cursors| own.manifest.started > cursors.last_activity(now))
        };
        let own = own.filter(is_later);
        let flume = flume.and_then(|flume| match own.as_ref().or(in_channel.as_ref()) {
            Some(ours) => ours.overtaken_by(&flume, now),
            None => Some(flume),
        });
        let is_flumes = flume.is_some();
        let is_new_to_channel = is_flumes || own.is_some() || !has_cursors;
        let replaces_cursors = has_cursors && is_new_to_channel;
        if replaces_cursors {
            let source = &config.environment.name;
            log::info!(
                "source {source}: its position file is newer than the channel's cursors, and is adopted"
            );
        }
        let positions = flume.or(own).or(in_channel);
        let skips_to_end = positions.is_none() && cursors.is_empty() && config.settings.skip_to_end;
        let until = positions.as_ref().map(|positions| match is_flumes {
            true => positions.manifest.active,
            false => positions.last_activity(now),
        });
        let Positions { manifest, bookmarks } = positions.unwrap_or_default();

        let groups = Some(config.groups.checksum());
        state.history_before = manifest.history_before;
        if manifest.groups != groups {
            let until = until.filter(|until| until.0 > 0);
            state.baseline =
                Some(Baseline { until: until.unwrap_or(Stamp(u64::MAX)), ..Baseline::default() });
            state.history_before = until.unwrap_or(now).minus(CLOCK_SLACK).max(manifest.history_before);
        }
        let files = &mut state.files;
        for key in keys.into_iter().filter(|_| is_new_to_channel) {
            files.reserve(key);
            files.mark_unsaved(key);
        }
        for (key, bookmark) in bookmarks {
            let (group, is_early) = (config.groups.find(&bookmark.path), bookmark.extra.is_empty());
            let file = TrackedFile::restore(bookmark, |log| config.groups.find(log).is_some());
            let key = files.insert(key, TrackedFile { group, active: now, ..file });
            if is_new_to_channel || is_early {
                files.mark_unsaved(key);
            }
        }
        state.folders.recount_links(files);
        let manifest = Manifest { groups, ..manifest };
        Ok(Self { manifest, is_new_to_channel, replaces_cursors, skips_to_end })
    }
}
