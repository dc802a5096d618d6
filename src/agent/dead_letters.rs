//! Where a component's dead letters live.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::FileChannel;
use crate::api::ComponentError;
use crate::channel::file::view::{self, View};
use crate::channel::file::{KeyError, Keys, Options};
use crate::config::{ConfigError, Context};
use crate::flow::DeadLetters;
use crate::fs::{At, FileError, Open};

use super::status::Role;

const PARENT: &str = "dead-letters";

crate::settings! {
    pub(super) struct DeadLetterSettings {
        /// The directory of the file channel that keeps the events that cannot flow on. Unset, it is
        /// `dead-letters/ROLE-NAME` in the channel's first data directory, or in `~/.flume/AGENT` if it has none.
        "deadLetterDir" dir: Option<PathBuf>;
    }
}

/// The directory for a component's dead letters. `channel_dir` is where its channel keeps its data.
pub(super) fn directory(
    component: &Context,
    [agent, name]: [&str; 2],
    role: Role,
    channel_dir: Option<PathBuf>,
) -> Result<PathBuf, ConfigError> {
    Ok(DeadLetterSettings::read(component)?.dir.unwrap_or_else(|| {
        let base = channel_dir.unwrap_or_else(|| home(component, agent));
        base.join(PARENT).join(format!("{}-{}", role.name(), file_name(name)))
    }))
}

/// The directories in the default places under `bases`, including those of components that were renamed or removed.
pub(super) fn find(bases: impl Iterator<Item = PathBuf>) -> Result<Vec<PathBuf>, FileError> {
    let mut found = Vec::new();
    for parent in bases.map(|base| base.join(PARENT)) {
        let entries = match std::fs::read_dir(&parent) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
            other => other.at("list", &parent)?,
        };
        for entry in entries {
            let entry = entry.at("list", &parent)?;
            if !entry.file_type().at("list", &parent)?.is_file() {
                found.push(entry.path());
            }
        }
    }
    Ok(found)
}

/// Where the dead letters go of components whose channels have no directory.
pub(super) fn home(context: &Context, agent: &str) -> PathBuf {
    let name = file_name(agent);
    context.own_default_path(&name).unwrap_or_else(|| Path::new(".flume").join(name))
}

/// The keys for the dead letters of a component whose channels have these. The first channel that encrypts gives the
/// active key, and the others' keys still decrypt, so the channels may change their order.
pub(super) fn keys(of_channels: impl Iterator<Item = Keys>) -> Result<Keys, KeyError> {
    let mut all = Vec::from_iter(of_channels);
    all.sort_by_key(|keys| keys.active().is_none());
    let mut joined = all.first().cloned().unwrap_or_default();
    for (key, number) in all.iter().skip(1).flat_map(Keys::iter).zip(1..) {
        // Two stores may use one name for different keys. A channel knows a key by its secret, so any name will do.
        if !joined.iter().any(|known| known.secret == key.secret) {
            joined.add(&format!("other key {number}"), &key.secret)?;
        }
    }
    Ok(joined)
}

/// `margin` is the space to leave free, where that is not a channel's default.
pub(super) fn in_directory(dir: PathBuf, margin: Option<u64>, keys: Keys) -> DeadLetters {
    let mut options = Options { keys, ..Options::new(&dir) };
    options.minimum_required_space = margin.unwrap_or(options.minimum_required_space);
    DeadLetters::new(dir.display().to_string(), move || {
        Ok(Arc::new(FileChannel::open_with(options.clone())?))
    })
}

/// The number of dead letters in `dir`, which no component may be using. It needs no key.
pub(super) fn count(dir: &Path) -> Result<u64, ComponentError> {
    if !dir.join("data").try_exists().at("look for", dir)? {
        return Ok(0);
    }
    let log = View::read(&view::normalized(Options::new(dir))?, Open::Read)?;
    Ok(log.map_or(0, |log| log.state().live.events()))
}

/// Keeps a name from being read as a path.
fn file_name(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F").replace('.', "%2E")
}
