//! Gives each transaction an encryptor with fresh nonces, outside the log's lock, and warns of what stays in the clear.

use std::sync::Arc;

use super::pool::Pool;
use crate::channel::file::format::cipher::Encryptor;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::Listing;
use crate::fs::{At, FileError};

/// `None` if the channel does not encrypt.
#[inline]
pub(crate) fn new_encryptor(options: &Options) -> Result<Option<Encryptor>, FileError> {
    let Some(key) = options.keys.active() else { return Ok(None) };
    let random = || options.fs.random().at("draw a nonce for", &options.data_dirs[0]).map(u128::from);
    Ok(Some(Encryptor::new(Arc::clone(key), random()? << 64 | random()?)))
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
