//! Gives each transaction an encryptor with fresh nonces, outside the log's lock.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::channel::file::format::cipher::{Encryptor, MESSAGES_PER_SUBKEY, Subkey};
use crate::channel::file::options::Options;
use crate::fs::{At, FileError};

/// The subkey in use, and how many messages it has served.
#[derive(Debug, Default)]
pub(crate) struct Encryption(Mutex<Option<(Arc<Subkey>, u64)>>);

impl Encryption {
    /// For about this many messages. `None` if the channel does not encrypt.
    #[inline]
    pub fn encryptor(&self, options: &Options, messages: usize) -> Result<Option<Encryptor>, FileError> {
        let Some(key) = options.keys.active() else { return Ok(None) };
        let random = || options.fs.random().at("draw a nonce for", &options.data_dirs[0]);
        let nonce = u128::from(random()?) << 64 | u128::from(random()?);
        let mut current = self.0.lock();
        let (subkey, served) = match &mut *current {
            Some(current) if current.1 < MESSAGES_PER_SUBKEY => current,
            // The nonce uses only the low 96 bits.
            current => current.insert((Arc::new(Subkey::derive(key, (nonce >> 96) as u32)), 0)),
        };
        *served += messages as u64 + 1;
        Ok(Some(Encryptor::new(Arc::clone(subkey), nonce)))
    }
}
