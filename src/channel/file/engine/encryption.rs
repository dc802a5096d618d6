//! Gives each transaction an encryptor with fresh nonces, outside the log's lock, and warns of what stays in the clear.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::Pool;
use crate::channel::file::format::cipher::{Encryptor, MESSAGES_PER_SUBKEY, Subkey};
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::Listing;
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

/// Names the files from before encryption was switched on that the channel never recycles.
pub(crate) fn warn_of_plaintext(Pool { options, lineage, .. }: &Pool, listing: &Listing) {
    if options.keys.active().is_none() {
        return;
    }
    let is_clear =
        |file: &&SegmentFile| lineage.of_segment(file.number, file.salt).is_some_and(|it| it.key.is_none());
    let damaged = listing.segments.values().filter(|file| file.kind != SegmentKind::Normal);
    for file in damaged.chain(&listing.tails).chain(&listing.copies).filter(is_clear) {
        log::warn!(
            "{} is not encrypted, and stays until you delete it; `channel-inspect verify` tells whether it is needed",
            file.path().display()
        );
    }
}
