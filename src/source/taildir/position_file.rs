//! Positions outside the channel, for a channel that has none, or older ones.
//!
//! `positionFile` stays in Flume's format, so that Flume and other tools can read it. That format cannot
//! tell a file from a later one with the same inode, so the whole entries go in a companion file.
//! Several sources may share the first; each has a companion of its own.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Config;
use super::files::Files;
use super::flume_positions::{FlumePosition, Generations, parse_flume_positions};
use super::resume::{Manifest, Positions};
use super::tracked::Role;
use crate::api::ComponentError;
use crate::codec::{Decoder, Encoder};
use crate::fs::{At, Privacy, if_found, parent_dir};
use crate::source::reading::{Bookmark, Problems, Stamp};

/// The companion is this, its version, the manifest, each key and bookmark, and a CRC-32 of all that.
/// Version 1 has only the snapshot's time in place of the manifest.
const MAGIC: &[u8] = b"logchute positions\n";
const VERSION: u8 = 2;
/// How the position file begins unless Flume has written it since. Flume reads this, and writes no space.
const OPENING: &[u8] = b"[ ";
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Held while a position file is read, merged and replaced.
static WRITING: Mutex<()> = Mutex::new(());

/// A source's positions at one moment.
pub(super) struct PositionSnapshot {
    entries: Vec<FlumePosition>,
    companion: Vec<u8>,
}

impl PositionSnapshot {
    pub fn of(manifest: Manifest, files: &mut Files) -> Self {
        let (mut entries, mut companion) = (Vec::new(), Vec::new());
        Encoder(&mut companion).raw(MAGIC).byte(VERSION).bytes(manifest.encode());
        for key in files.keys() {
            Encoder(&mut companion).number(key).bytes(files[key].stored().encode());
            let file = &files[key];
            let (inode, pos) = (file.bookmark.inode, file.position().offset);
            let place = files.place(key).filter(|_| file.role == Role::Read && !file.is_packed);
            let name = place.map(|path| path.to_string_lossy().into_owned());
            entries.extend(name.map(|file| FlumePosition { inode, pos, file }));
        }
        companion.extend(crc32fast::hash(&companion).to_le_bytes());
        Self { entries, companion }
    }
}

pub(super) struct PositionFile {
    config: Arc<Config>,
    pub path: PathBuf,
    companion: PathBuf,
    /// The checksum of what was last written, and the other sources' entries in it.
    written: Option<u32>,
    foreign: Vec<FlumePosition>,
}

impl PositionFile {
    pub fn new(config: &Arc<Config>) -> Option<Self> {
        // Sources that leave `positionFile` unset share it.
        let owner = config.environment.name.replace('/', "_");
        let path = config.settings.position_file.clone()?;
        let companion = path.with_added_extension(format!("{owner}.logchute"));
        Some(Self { config: Arc::clone(config), path, companion, written: None, foreign: Vec::new() })
    }

    /// After a failure, the positions written before still hold.
    pub fn write(&mut self, snapshot: &PositionSnapshot) -> io::Result<()> {
        let fs = &*self.config.environment.fs;
        if !fs.exists(&self.path)? {
            fs.create_dirs(parent_dir(&self.path).unwrap_or(&self.path), Privacy::Umask)?;
        }
        // In this order, since the first file alone would be taken for Flume's, and is trusted too far.
        fs.replace_file(&self.companion, &snapshot.companion, Privacy::Umask)?;
        let _writing = WRITING.lock();
        let before = if_found(fs.read_file(&self.path, MAX_FILE_BYTES))?.unwrap_or_default();
        if self.written != Some(crc32fast::hash(&before)) {
            // What cannot be parsed is of no use to any other source either.
            self.foreign = parse_flume_positions(&before).unwrap_or_default();
            let ours: HashSet<&str> = snapshot.entries.iter().map(|entry| &*entry.file).collect();
            self.foreign.retain(|entry| {
                let path = entry.path();
                !ours.contains(&*entry.file)
                    && self.config.groups.find(&path).is_none()
                    && !matches!(fs.exists(&path), Ok(false))
            });
        }
        let entries: Vec<_> = snapshot.entries.iter().chain(&self.foreign).collect();
        let list = serde_json::to_vec(&entries).expect("numbers and strings are JSON");
        let bytes = [OPENING, &list[1..]].concat();
        fs.replace_file(&self.path, &bytes, Privacy::Umask)?;
        self.written = Some(crc32fast::hash(&bytes));
        Ok(())
    }

    /// The positions that this source wrote, and those that Flume may have written since.
    pub fn load(
        &self,
        has_cursors: bool,
        problems: &mut Problems,
    ) -> Result<(Option<Positions>, Option<Positions>), ComponentError> {
        let fs = &*self.config.environment.fs;
        let mut read = |path: &Path| {
            let bytes = if_found(fs.read_file(path, MAX_FILE_BYTES));
            // The cursors can do without.
            if has_cursors {
                Ok(problems.or_log("read", path, bytes).flatten())
            } else {
                bytes.at("read", path)
            }
        };
        // Deleting the position file starts afresh, as in Flume.
        let Some(json) = read(&self.path)? else { return Ok((None, None)) };
        let companion = read(&self.companion)?;
        let mut damaged = |path: &Path, cause: &str| {
            let outcome = match has_cursors {
                true => "the channel's cursors are used",
                false => "files are read from their start",
            };
            problems.log(path, format!("{} is damaged ({cause}), so {outcome}", path.display()));
            Ok((Some(Positions::default()), None))
        };
        let own = match companion.map(|bytes| self.decode(&bytes)).transpose()? {
            Some(None) => return damaged(&self.companion, "its checksum is wrong"),
            own => own.flatten(),
        };
        // An earlier release wrote it as Flume does.
        let may_be_flumes = match &own {
            Some(own) => own.manifest.groups.is_some() && !json.starts_with(OPENING),
            None => !has_cursors || !json.starts_with(OPENING),
        };
        if !may_be_flumes {
            return Ok((own, None));
        }
        let entries = match parse_flume_positions(&json) {
            Err(error) if own.is_none() => return damaged(&self.path, &error.to_string()),
            entries => entries.unwrap_or_default(),
        };
        let written = Stamp::of(fs.metadata(&self.path).at("examine", &self.path)?.modified);
        Ok((own, self.adopt(&entries, problems).map(|bookmarks| Positions::of_flume(written, bookmarks))))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Option<Positions>, ComponentError> {
        let checked =
            bytes.split_last_chunk().filter(|(body, check)| crc32fast::hash(body).to_le_bytes() == **check);
        let rest = &mut Decoder(checked.and_then(|(body, _)| body.strip_prefix(MAGIC)).unwrap_or_default());
        let manifest = match rest.byte() {
            None => return Ok(None),
            Some(1) => rest.number().map(|taken| Manifest { active: Stamp(taken), ..Manifest::default() }),
            Some(VERSION) => rest.bytes().and_then(|bytes| Manifest::decode(1, &mut Decoder(bytes))),
            Some(_) => {
                let path = self.companion.display();
                return Err(ComponentError::setup(format!("{path} is from a newer logchute")));
            }
        };
        let entry = |rest: &mut Decoder<'_>| {
            Some((Some(rest.number()?), Bookmark::decode(Bookmark::VERSION, &mut Decoder(rest.bytes()?))?))
        };
        let bookmarks: Option<_> = std::iter::from_fn(|| (!rest.is_empty()).then(|| entry(rest))).collect();
        Ok(manifest.zip(bookmarks).map(|(manifest, bookmarks)| Positions { manifest, bookmarks }))
    }

    fn adopt(&self, entries: &[FlumePosition], problems: &mut Problems) -> Option<Vec<Bookmark>> {
        let ours: Vec<_> =
            entries.iter().filter(|entry| self.config.groups.find(&entry.path()).is_some()).collect();
        let mut generations = Generations::default();
        let adopt = |entry: &&FlumePosition| {
            let bookmark = generations.adopt(entry, &*self.config.environment.fs);
            let bookmark = problems.or_log("read", &entry.path(), bookmark)?;
            if bookmark.is_none() {
                let (source, FlumePosition { file, pos, .. }) = (problems.source(), entry);
                log::warn!(
                    "source {source}: the {file} that Flume had read up to byte {pos} has been replaced or packed; if \
                     it has not been written to since Flume stopped, it is taken to have been read to its end"
                );
            }
            bookmark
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
        let (fitting, all) = (adopted.len(), ours.len());
        log::info!("source {source}: {fitting} of the {all} positions in {path} fit their files");
        Some(adopted)
    }
}
