//! Finding the files to read.

use std::cmp::Reverse;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::spooler::Spooler;
use super::{Config, Order};
use crate::fs::{At, FileError, FileKind, Metadata, if_found};
use crate::java::Regex;

impl Spooler {
    /// The files in the spool, in the order in which they are to be read.
    pub fn find_files(&mut self) -> Result<Vec<(PathBuf, Metadata)>, FileError> {
        let Self { config, completed, problems, .. } = self;
        let (settings, fs) = (&config.settings, &*config.environment.fs);
        let (mut files, mut dirs) = (Vec::new(), vec![settings.directory.clone()]);
        while let Some(dir) = dirs.pop() {
            let names = match fs.list_dir(&dir) {
                names if dir == settings.directory => names.at("list", &dir)?,
                names => problems.or_stall("list", &dir, if_found(names)).flatten().unwrap_or_default(),
            };
            for name in &names {
                // A hidden file that has no entry may not have been delivered, and must not stay for ever.
                let is_forgotten =
                    config.is_hidden(name.as_ref()) && completed.get(&dir.join(name)).is_none();
                if !is_forgotten && (name.as_bytes().starts_with(b".") || config.is_completed(name)) {
                    continue;
                }
                let path = dir.join(name);
                match problems.or_stall("examine", &path, classify(config, &path)).flatten() {
                    Some(found) if found.kind == FileKind::File => files.push((path, found)),
                    Some(_) => dirs.push(path),
                    None => {}
                }
            }
        }
        files.sort_by(|one, other| one.0.cmp(&other.0));
        match settings.order {
            Order::Oldest => files.sort_by_key(|(_, found)| found.modified),
            Order::Youngest => files.sort_by_key(|(_, found)| Reverse(found.modified)),
            Order::Random => {
                fastrand::Rng::with_seed(fs.random().at("shuffle", &settings.directory)?).shuffle(&mut files)
            }
        }
        Ok(files)
    }
}

/// Describes `path` if it is a file to read or a directory to enter.
fn classify(config: &Config, path: &Path) -> io::Result<Option<Metadata>> {
    let (settings, fs) = (&config.settings, &*config.environment.fs);
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    let matches = |pattern: &Option<Regex>| {
        let pattern = pattern.as_ref().filter(|_| !config.is_hidden(path));
        pattern.map(|pattern| pattern.matches(name.as_bytes())).transpose().map_err(io::Error::other)
    };
    let is_included = matches(&settings.include)? != Some(false);
    if matches(&settings.ignore)? == Some(true) || !is_included && !settings.recursive {
        return Ok(None);
    }
    let Some(found) = if_found(fs.metadata(path))? else { return Ok(None) };
    let is_wanted = match found.kind {
        FileKind::File => is_included,
        // A link could lead in a circle, or to files that are not ours to delete.
        FileKind::Directory if settings.recursive && path != settings.tracker_dir => {
            fs.canonicalize(path)? == fs.canonicalize(dir)?.join(name)
        }
        _ => false,
    };
    Ok(is_wanted.then_some(found))
}
