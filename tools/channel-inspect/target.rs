//! The three ways to name a channel.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use logchute::channel::file::{Keys, Options};
use logchute::fs::{At, FileError, if_found};

use crate::Failure;
use crate::keys::{DestinationKeys, KeyStore};

/// A channel, and the keys for it if its configuration does not give them.
pub struct Named {
    pub options: Options,
    pub keys: Option<Keys>,
}

#[derive(Args)]
#[command(next_help_heading = "Naming the channel")]
pub struct Target {
    /// A folder that holds `checkpoint` and `data`.
    #[arg(required_unless_present_any = ["data_dir", "conf_file"], conflicts_with = "data_dir")]
    dir: Option<PathBuf>,
    /// The data directories, separated by commas.
    #[arg(long, value_name = "DIRS", value_delimiter = ',')]
    data_dir: Vec<PathBuf>,
    /// The checkpoint directory. Commands that only read can do without.
    #[arg(long, value_name = "DIR", requires = "data_dir")]
    checkpoint_dir: Option<PathBuf>,
    /// An agent's configuration. Beside directories, it gives only the keys.
    #[arg(short = 'f', long, value_name = "FILE")]
    conf_file: Option<PathBuf>,
    /// The agent in that file, if it has several.
    #[arg(short, long, requires = "conf_file")]
    name: Option<String>,
    /// The channel of that agent, if it has several.
    #[arg(long, value_name = "NAME", requires = "conf_file")]
    channel: Option<String>,
    /// A property that the configuration refers to.
    #[arg(short = 'D', value_name = "KEY=VALUE", requires = "conf_file")]
    properties: Vec<String>,
    #[command(flatten)]
    key_store: KeyStore,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Destination {
    /// The destination: a folder that holds `checkpoint` and `data`.
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// The destination: a channel in the configuration that -f names.
    #[arg(long, value_name = "NAME", requires = "conf_file")]
    to_channel: Option<String>,
}

/// Whether a command is of any use when the configuration's key store cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyUse {
    Needed,
    Optional,
}

impl Target {
    pub fn to_read(&self, key_use: KeyUse) -> Result<Named, Failure> {
        self.named(self.channel.as_deref(), key_use, false)
    }

    pub fn to_change(&self, key_use: KeyUse) -> Result<Named, Failure> {
        self.check_complete()?;
        let Named { options, keys } = self.to_read(key_use)?;
        Ok(Named { options, keys: self.key_store.activate(keys)? })
    }

    /// The source and the destination. Here `-f` may serve the destination alone.
    pub fn to_move(&self, destination: &Destination, keys: &DestinationKeys) -> Result<[Named; 2], Failure> {
        self.check_complete()?;
        let Some(dir) = &destination.to else {
            let name = destination.to_channel.as_deref();
            let to = Named { options: self.configured(name, KeyUse::Needed)?, keys: None };
            let has_dirs = self.dir.is_some() || !self.data_dir.is_empty();
            return Ok([
                self.named(self.channel.as_deref().or(name.filter(|_| has_dirs)), KeyUse::Needed, true)?,
                to,
            ]);
        };
        let from = self.to_read(KeyUse::Needed)?;
        let keys =
            keys.read(&self.key_store)?.or_else(|| from.keys.clone()).unwrap_or(from.options.keys.clone());
        Ok([from, Named { options: in_folder(dir)?, keys: self.key_store.activate(Some(keys))? }])
    }

    fn check_complete(&self) -> Result<(), Failure> {
        if !self.data_dir.is_empty() && self.checkpoint_dir.is_none() {
            return Err("a command that changes the channel needs --checkpoint-dir as well".into());
        }
        Ok(())
    }

    /// `channel` is the one in the configuration, which `has_other_use` if it names a destination.
    fn named(&self, channel: Option<&str>, key_use: KeyUse, has_other_use: bool) -> Result<Named, Failure> {
        let given = self.key_store.read()?;
        let options = match (&self.dir, self.data_dir.first()) {
            (Some(dir), _) => in_folder(dir)?,
            (None, Some(first)) => Options {
                checkpoint_dir: self.checkpoint_dir.as_ref().unwrap_or(first).clone(),
                data_dirs: self.data_dir.clone(),
                ..Options::new("")
            },
            (None, None) if given.is_some() => {
                return Err("a channel that -f names has the keys of its configuration; leave out \
                            --key-store, or name the channel by its directories"
                    .into());
            }
            (None, None) => return Ok(Named { options: self.configured(channel, key_use)?, keys: None }),
        };
        let configured = match (&self.conf_file, &given) {
            (Some(_), None) => Some(self.configured(channel, key_use)?.keys),
            _ => None,
        };
        if self.conf_file.is_some() && given.is_some() && !has_other_use {
            return Err("give the keys by --key-store or by -f, and not by both".into());
        }
        Ok(Named { options, keys: given.or(configured) })
    }

    #[cfg(feature = "agent")]
    fn configured(&self, channel: Option<&str>, key_use: KeyUse) -> Result<Options, Failure> {
        let pairs = self.properties.iter().map(|text| text.split_once('=').unwrap_or((text, "")));
        let configuration = logchute::agent::Configuration::load(self.conf_file.clone().unwrap_or_default())?
            .with_system_properties(pairs.map(|(key, value)| (key.into(), value.into())).collect());
        match configuration.channel_options(self.name.as_deref(), channel) {
            Err(error) if key_use == KeyUse::Optional => {
                let options = configuration.keyless_channel_options(self.name.as_deref(), channel)?;
                logchute::internals::cli::print_error(format_args!(
                    "channel-inspect: going on without keys: {error}"
                ));
                Ok(options)
            }
            options => Ok(options?),
        }
    }

    #[cfg(not(feature = "agent"))]
    fn configured(&self, _: Option<&str>, _: KeyUse) -> Result<Options, Failure> {
        Err("this build lacks the `agent` feature, and so reads no configuration; name the directories"
            .into())
    }
}

/// `dir/checkpoint` and `dir/data`; or the folders in `dir/data`, if the log is in those.
fn in_folder(dir: &Path) -> Result<Options, FileError> {
    let mut options = Options::new(dir);
    if !holds_log(&options.data_dirs[0])? {
        let mut inner = Vec::new();
        for path in list(&options.data_dirs[0])? {
            if path.is_dir() && !path.ends_with("lost+found") && holds_log(&path)? {
                inner.push(path);
            }
        }
        inner.sort();
        if !inner.is_empty() {
            options.data_dirs = inner;
        }
    }
    Ok(options)
}

fn holds_log(dir: &Path) -> Result<bool, FileError> {
    let is_sign = |name: &str| name == "in_use.lock" || name.starts_with("log-") || name.ends_with(".wal");
    Ok(list(dir)?.iter().filter_map(|path| path.file_name()?.to_str()).any(is_sign))
}

fn list(dir: &Path) -> Result<Vec<PathBuf>, FileError> {
    let entries = if_found(fs::read_dir(dir)).at("list", dir)?.into_iter().flatten();
    entries.map(|entry| entry.map(|entry| entry.path()).at("list", dir)).collect()
}
