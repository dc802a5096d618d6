//! Positions outside the channel, for a channel that has none: a new one, or a memory channel after a restart.
//!
//! `positionFile` stays in Flume's format, so that Flume and other tools can read it. That format cannot
//! tell a file from a later one with the same inode, so the whole bookmarks go in a companion file.

use std::io;
use std::path::{Path, PathBuf};

use super::Plan;
use super::flume_positions::{FlumePosition, Generations, parse_flume_positions};
use super::followed::{Files, Key};
use crate::api::ComponentError;
use crate::fs::{At, FileSystem, Privacy, if_found, parent_dir};
use crate::source::reading::{Bookmark, Problems, Stamp};
use crate::varint;

/// The companion is this, the bookmarks' version, the snapshot's time, each key and bookmark, and a CRC-32 of all that.
const MAGIC: &[u8] = b"logchute positions\n";
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The contents of both files at one moment.
pub(super) struct Snapshot {
    flume: Vec<u8>,
    companion: Vec<u8>,
}

impl Snapshot {
    /// `files` has all that there were at the time `taken`.
    pub fn of(files: &Files, taken: Stamp) -> Self {
        let mut companion = [MAGIC, &[Bookmark::VERSION]].concat();
        varint::put(&mut companion, taken.0);
        let mut entries = Vec::new();
        for (key, file) in files.iter() {
            varint::put(&mut companion, key);
            varint::put_bytes(&mut companion, &file.bookmark.encode());
            let (inode, pos) = (file.bookmark.inode, file.bookmark.position.offset);
            entries.extend(file.path().map(|path| FlumePosition {
                inode,
                pos,
                file: path.to_string_lossy().into(),
            }));
        }
        companion.extend(crc32fast::hash(&companion).to_le_bytes());
        Self { flume: serde_json::to_vec(&entries).expect("numbers and strings are JSON"), companion }
    }
}

/// Flume's file has no time and no keys.
#[derive(Default)]
pub(super) struct Loaded {
    pub taken: Option<Stamp>,
    pub bookmarks: Vec<(Option<Key>, Bookmark)>,
}

pub(super) struct PositionFile {
    path: PathBuf,
    companion: PathBuf,
}

impl PositionFile {
    pub fn new(plan: &Plan) -> Option<Self> {
        // Sources that leave `positionFile` unset share it.
        let owner = plan.environment.name.replace('/', "_");
        let path = plan.position_file.clone()?;
        Some(Self { companion: path.with_added_extension(format!("{owner}.logchute")), path })
    }

    /// A failure is reported and changes nothing else: the positions written before still hold.
    pub fn write(&self, fs: &dyn FileSystem, snapshot: &Snapshot, problems: &mut Problems) -> bool {
        let written = self.replace(fs, snapshot);
        let succeeded = problems.check("write the position file", &self.path, written).is_some();
        if succeeded {
            problems.clear(&self.path);
        }
        succeeded
    }

    fn replace(&self, fs: &dyn FileSystem, snapshot: &Snapshot) -> io::Result<()> {
        let dir = parent_dir(&self.path).unwrap_or(&self.path);
        if !fs.exists(&self.path)? {
            fs.create_dirs(dir, Privacy::Umask)?;
        }
        // In this order, since the first file alone would be taken for Flume's, and is trusted too far.
        fs.replace_file(&self.companion, &snapshot.companion, Privacy::Umask)?;
        fs.replace_file(&self.path, &snapshot.flume, Privacy::Umask)
    }

    /// Where to resume; `None` if nothing says that this source has run before.
    pub fn load(&self, plan: &Plan, problems: &mut Problems) -> Result<Option<Loaded>, ComponentError> {
        let fs = &*plan.environment.fs;
        let read = |path: &Path| if_found(fs.read_file(path, MAX_FILE_BYTES)).at("read", path);
        // Deleting the position file starts afresh, as in Flume.
        let Some(flume) = read(&self.path)? else { return Ok(None) };
        let (path, loaded) = match read(&self.companion)? {
            Some(bytes) => {
                (&self.companion, self.decode(&bytes)?.map(Some).ok_or("its checksum is wrong".into()))
            }
            None => {
                let entries = parse_flume_positions(&flume).map_err(|error| error.to_string());
                (&self.path, entries.map(|entries| self.adopt(&entries, plan, problems)))
            }
        };
        Ok(loaded.unwrap_or_else(|cause| {
            problems.report(
                path,
                format!("{} is damaged ({cause}), so files are read from their start", path.display()),
            );
            Some(Loaded::default())
        }))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Option<Loaded>, ComponentError> {
        let checked =
            bytes.split_last_chunk().filter(|(body, check)| crc32fast::hash(body).to_le_bytes() == **check);
        let Some((&version, mut rest)) =
            checked.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first())
        else {
            return Ok(None);
        };
        if version != Bookmark::VERSION {
            return Err(ComponentError::setup(format!(
                "{} is from a newer logchute",
                self.companion.display()
            )));
        }
        let entry = |rest: &mut &[u8]| {
            Some((Some(varint::take(rest)?), Bookmark::decode(varint::take_bytes(rest)?)?))
        };
        let taken = varint::take(&mut rest).map(Stamp);
        let bookmarks: Option<_> =
            std::iter::from_fn(|| (!rest.is_empty()).then(|| entry(&mut rest))).collect();
        Ok(bookmarks.map(|bookmarks| Loaded { taken, bookmarks }))
    }

    fn adopt(&self, entries: &[FlumePosition], plan: &Plan, problems: &mut Problems) -> Option<Loaded> {
        let ours: Vec<_> = entries.iter().filter(|entry| plan.groups.find(&entry.path()).is_some()).collect();
        let mut generations = Generations::default();
        let adopt = |entry: &&FlumePosition| {
            problems.check("read", &entry.path(), entry.adopt(&*plan.environment.fs, &mut generations))?
        };
        let mut adopted: Vec<Bookmark> = ours.iter().filter_map(adopt).collect();
        // Flume can list a file under its old and new names. The entry that is furthest on counts.
        adopted
            .sort_by_key(|bookmark| (bookmark.modified, bookmark.inode, u64::MAX - bookmark.position.offset));
        adopted.dedup_by_key(|bookmark| (bookmark.modified, bookmark.inode));
        if ours.is_empty() {
            return None;
        }
        let (source, path) = (problems.source(), self.path.display());
        log::info!(
            "source {source}: {} of the {} positions in {path} fit their files, and are adopted",
            adopted.len(),
            ours.len()
        );
        Some(Loaded {
            taken: None,
            bookmarks: adopted.into_iter().map(|bookmark| (None, bookmark)).collect(),
        })
    }
}
