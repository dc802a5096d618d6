//! Checks all that a segment's parity covers, and the parity itself. It changes nothing.

use std::collections::BTreeMap;

use super::window::Window;
use crate::channel::file::format::aligned::{BLOCK, BLOCK_BYTES};
use crate::channel::file::format::parity::Parity;
use crate::fs::FileError;

/// A segment's bad blocks, by offset.
#[derive(Debug, Default)]
pub(crate) struct Examined {
    /// What those that can be healed should hold, blocks of the parity and its index included.
    pub healable: BTreeMap<u64, Vec<u8>>,
    pub unhealable: Vec<u64>,
}

pub(crate) fn examine(window: &mut Window) -> Result<Examined, FileError> {
    let Some((trailer, index)) = window.healer().map(|it| (it.trailer, it.index.clone())) else {
        return Ok(Examined::default());
    };
    let mut parity = Parity::new(trailer);
    while parity.index.end() < index.end() {
        match window.bytes(parity.index.end(), BLOCK_BYTES, index.end()) {
            Ok(blocks) if blocks.len() >= BLOCK_BYTES => parity.add(blocks),
            Err(error) if !error.is_media_error() => return Err(error),
            _ => parity.add(&[0; BLOCK_BYTES]),
        }
    }
    parity.index.is_final = index.is_final;
    let mut bad = window.healer().map_or_else(Examined::default, |healer| Examined {
        healable: healer.healed.clone(),
        unhealable: healer.unhealable.iter().copied().collect(),
    });
    // Parity that is computed over a bad block would make the damage permanent.
    if parity.index == index && index.end() > 0 {
        let (start, expected) = (trailer.indexes()[0], parity.encode());
        let whole = window.read_raw(start, expected.len() as u64)?;
        if whole.as_deref() != Some(&expected[..]) {
            for (offset, block) in (start..).step_by(BLOCK_BYTES).zip(expected.chunks(BLOCK_BYTES)) {
                if window.read_raw(offset, BLOCK)?.as_deref() != Some(block) {
                    bad.healable.insert(offset, block.to_vec());
                }
            }
        }
    }
    Ok(bad)
}
