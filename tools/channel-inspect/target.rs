//! The three ways to name a channel.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use logchute::channel::file::Options;
use logchute::fs::{At, FileError, if_found};

use crate::Failure;

#[derive(Args)]
#[command(next_help_heading = "Naming the channel")]
pub struct Target {
    /// A folder that holds `checkpoint` and `data`.
    #[arg(required_unless_present_any = ["data_dir", "conf_file"], conflicts_with_all = ["data_dir", "channel"])]
    dir: Option<PathBuf>,
    /// The data directories, separated by commas.
    #[arg(long, value_name = "DIRS", value_delimiter = ',', conflicts_with = "channel")]
    data_dir: Vec<PathBuf>,
    /// The checkpoint directory. Commands that only read can do without.
    #[arg(long, value_name = "DIR", requires = "data_dir")]
    checkpoint_dir: Option<PathBuf>,
    /// An agent's configuration.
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

impl Target {
    pub fn to_read(&self) -> Result<Options, Failure> {
        self.refuse_two_names()?;
        self.options()
    }

    pub fn to_change(&self) -> Result<Options, Failure> {
        self.refuse_two_names()?;
        self.complete_options()
    }

    /// The source and the destination. Here `-f` may serve the destination alone.
    pub fn to_move(&self, destination: &Destination) -> Result<[Options; 2], Failure> {
        Ok(match &destination.to {
            Some(dir) => [self.to_change()?, in_folder(dir)?],
            None => [self.complete_options()?, self.configured(destination.to_channel.as_deref())?],
        })
    }

    fn refuse_two_names(&self) -> Result<(), Failure> {
        let has_both = self.conf_file.is_some() && (self.dir.is_some() || !self.data_dir.is_empty());
        if has_both {
            Err("name the channel by its directories or by -f, and not by both".into())
        } else {
            Ok(())
        }
    }

    fn complete_options(&self) -> Result<Options, Failure> {
        if !self.data_dir.is_empty() && self.checkpoint_dir.is_none() {
            return Err("a command that changes the channel needs --checkpoint-dir as well".into());
        }
        self.options()
    }

    fn options(&self) -> Result<Options, Failure> {
        match (&self.dir, self.data_dir.first()) {
            (Some(dir), _) => Ok(in_folder(dir)?),
            (None, Some(first)) => Ok(Options {
                checkpoint_dir: self.checkpoint_dir.as_ref().unwrap_or(first).clone(),
                data_dirs: self.data_dir.clone(),
                ..Options::new("")
            }),
            (None, None) => self.configured(self.channel.as_deref()),
        }
    }

    #[cfg(feature = "agent")]
    fn configured(&self, channel: Option<&str>) -> Result<Options, Failure> {
        let pairs = self.properties.iter().map(|text| text.split_once('=').unwrap_or((text, "")));
        let configuration = logchute::agent::Configuration::load(self.conf_file.clone().unwrap_or_default())?
            .with_system_properties(pairs.map(|(key, value)| (key.into(), value.into())).collect());
        Ok(configuration.channel_options(self.name.as_deref(), channel)?)
    }

    #[cfg(not(feature = "agent"))]
    fn configured(&self, _: Option<&str>) -> Result<Options, Failure> {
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
