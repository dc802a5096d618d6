//! Where a component's dead letters live.

use std::path::PathBuf;

use crate::api::{ComponentError, Environment};
use crate::config::{ConfigError, Context};
use crate::flow::DeadLetters;

use super::status::Role;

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
        let home = || std::env::home_dir().unwrap_or_default().join(".flume").join(file_name(agent));
        channel_dir.unwrap_or_else(home).join("dead-letters").join(format!(
            "{}-{}",
            role.name(),
            file_name(name)
        ))
    }))
}

pub(super) fn in_directory(dir: PathBuf) -> DeadLetters {
    DeadLetters::new(dir.display().to_string(), move || {
        let [checkpoint, data] = ["checkpoint", "data"].map(|name| dir.join(name).display().to_string());
        let context = Context::from_pairs([("checkpointDir", checkpoint), ("dataDirs", data)]);
        let kind =
            crate::channel::file::TYPES.first().ok_or_else(|| ComponentError::setup("no file channel"))?;
        (kind.build)(&context, &Environment::new("dead-letters")).map_err(ComponentError::setup)?.open()
    })
}

/// Keeps a name from being read as a path.
fn file_name(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F").replace('.', "%2E")
}
