//! The operator's hands and eyes: copies of files, and the events that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use logchute::fs::sim::{Damage, SimDisk};

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn copy(disk: &SimDisk) -> Files {
    disk.files().into_iter().map(|path| (path.clone(), disk.read(path).unwrap())).collect()
}

/// Writes the files over any that have their names.
pub fn paste<'a>(disk: &SimDisk, files: impl IntoIterator<Item = (&'a PathBuf, &'a Vec<u8>)>) {
    disk.sync_all();
    files.into_iter().for_each(|(path, bytes)| disk.write(path, bytes).unwrap());
}

/// Removes a file, or all that are in a directory, and returns them.
pub fn cut(disk: &SimDisk, place: impl AsRef<Path>) -> Files {
    disk.sync_all();
    let mut files = copy(disk);
    files.retain(|path, _| path.starts_with(&place));
    files.keys().for_each(|path| disk.damage(path, Damage::Delete).unwrap());
    files
}

/// The name of a segment's file, less its endings.
pub fn stem(path: &Path) -> Option<&str> {
    let (stem, _) = path.file_name()?.to_str()?.split_once('.')?;
    stem.starts_with('0').then_some(stem)
}

/// The numbers of the events whose bodies start in these bytes.
pub fn events(bytes: &[u8]) -> BTreeSet<u64> {
    let number =
        |at: usize| str::from_utf8(bytes.get(at + 6..at + 13)?).ok()?.strip_suffix(' ')?.parse().ok();
    memchr::memmem::find_iter(bytes, b"event ").filter_map(number).collect()
}

/// The events in the files with this ending.
pub fn events_in(disk: &SimDisk, ending: &str) -> BTreeSet<u64> {
    let files = copy(disk).into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == ending));
    files.flat_map(|(_, bytes)| events(&bytes)).collect()
}
