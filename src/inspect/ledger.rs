//! What `repair` has dealt with, kept in the channel's own cursors.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::survey::Gap;
use super::{Error, Numbers, cursor};
use crate::api::CursorUpdate;
use crate::channel::file::Loss;
use crate::channel::file::format::state::State;

pub(super) const OWNER: &str = "repair";
const SALVAGED: &str = "salvaged";
const SETTLED: &str = "settled";

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The old numbers of the events that were put back. It commits with them, so none is put back twice.
    pub salvaged: Numbers,
    settled: Settled,
}

/// Damage that is history. Any change to it makes it a finding again.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Settled {
    /// Segment, offset, and the bounds of the events.
    losses: BTreeSet<[u64; 4]>,
    /// Segment, offset, and bad bytes.
    gaps: BTreeSet<[u64; 3]>,
}

impl Ledger {
    pub fn read(state: &State) -> Result<Self, Error> {
        let mut ledger = Self::default();
        for (_, key, value, _) in state.cursors.iter().filter(|(owner, ..)| *owner == OWNER) {
            match key {
                SALVAGED => ledger.salvaged = cursor::decode(key, value)?,
                SETTLED => ledger.settled = cursor::decode(key, value)?,
                _ => {}
            }
        }
        Ok(ledger)
    }

    pub fn has_loss(&self, loss: &Loss) -> bool {
        self.settled.losses.contains(&loss_key(loss))
    }

    pub fn has_gap(&self, gap: &Gap) -> bool {
        self.settled.gaps.contains(&gap_key(gap))
    }

    pub fn note_salvaged(salvaged: &Numbers) -> CursorUpdate {
        cursor::encode(SALVAGED, salvaged)
    }

    pub fn settle<'a>(losses: impl Iterator<Item = &'a Loss>, gaps: &[Gap]) -> CursorUpdate {
        let (losses, gaps) = (losses.map(loss_key).collect(), gaps.iter().map(gap_key).collect());
        cursor::encode(SETTLED, &Settled { losses, gaps })
    }
}

fn loss_key(loss: &Loss) -> [u64; 4] {
    [*loss.segments.start(), loss.offset, loss.events.start, loss.events.end]
}

fn gap_key(gap: &Gap) -> [u64; 3] {
    [gap.segment, gap.offsets.start, gap.bad_bytes]
}
