//! The flags that name a key store.

use std::path::{Path, PathBuf};

use clap::Args;
use logchute::channel::file::Keys;
use logchute::key_store::{self, Error};

use crate::Failure;

#[derive(Args)]
#[command(next_help_heading = "Keys, for a channel that is named by its directories")]
pub struct KeyStore {
    /// A JCEKS or PKCS12 store, or a key file.
    #[arg(long, value_name = "FILE")]
    key_store: Option<PathBuf>,
    /// The file that holds the store's password.
    #[arg(long, value_name = "FILE", requires = "key_store")]
    password_file: Option<PathBuf>,
    /// The file that holds the password of one key in a JCEKS store. It may be repeated.
    #[arg(long, value_name = "NAME=FILE", value_parser = name_and_file)]
    key_password_file: Vec<(String, PathBuf)>,
    /// The key that encrypts a channel that is created, or whose own is given up. Any other keeps its own.
    #[arg(long, value_name = "NAME")]
    active_key: Option<String>,
}

#[derive(Args)]
pub struct DestinationKeys {
    /// The destination's key store, if that is not the source's.
    #[arg(long, value_name = "FILE", conflicts_with = "to_channel")]
    to_key_store: Option<PathBuf>,
    /// The file that holds that store's password.
    #[arg(long, value_name = "FILE", requires = "to_key_store")]
    to_password_file: Option<PathBuf>,
}

impl KeyStore {
    /// The keys, none of which is active yet.
    pub fn read(&self) -> Result<Option<Keys>, Failure> {
        let read = |store: &PathBuf| self.read_store(store, self.password_file.as_deref(), "--password-file");
        self.key_store.as_ref().map(read).transpose()
    }

    /// The keys for a channel that may be created.
    pub fn activate(&self, keys: Option<Keys>) -> Result<Option<Keys>, Failure> {
        let Some(name) = &self.active_key else { return Ok(keys) };
        let mut keys = keys.ok_or("--active-key needs --key-store")?;
        keys.activate(&name.to_lowercase())?;
        Ok(Some(keys))
    }

    fn read_store(&self, store: &Path, password: Option<&Path>, flag: &str) -> Result<Keys, Failure> {
        let own_passwords = self.key_password_file.iter().cloned().collect();
        let contents = key_store::read(store, password, &own_passwords).map_err(|error| match error {
            Error::NoPassword(_) => format!("{error} with {flag}").into(),
            other => Failure::from(other),
        })?;
        for (name, why) in contents.unusable.iter().filter(|(_, why)| **why == key_store::Unusable::Password)
        {
            let (name, store) = (name.escape_debug(), store.display());
            logchute::internals::cli::print_error(format_args!(
                "channel-inspect: `{name}` in {store} {why}; see --key-password-file"
            ));
        }
        Ok(contents.keys)
    }
}

impl DestinationKeys {
    pub fn read(&self, common: &KeyStore) -> Result<Option<Keys>, Failure> {
        let read = |store: &PathBuf| {
            common.read_store(store, self.to_password_file.as_deref(), "--to-password-file")
        };
        self.to_key_store.as_ref().map(read).transpose()
    }
}

fn name_and_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, file) = text.split_once('=').ok_or("expected a key's name, `=` and a file")?;
    Ok((name.to_owned(), file.into()))
}
