//! What `repair` has dealt with, kept in the channel's own cursors.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Error, Numbers};
use crate::api::CursorUpdate;
use crate::channel::file::Loss;
use crate::channel::file::view::{Gap, REPAIR_OWNER, View};

pub(super) const OWNER: &str = REPAIR_OWNER;
const SALVAGED: &str = "salvaged";
const RESOLVED: &str = "settled";

#[derive(Debug, Default)]
pub(super) struct RepairHistory {
    /// The old numbers of the events that were put back. It commits with them, so none is put back twice.
    pub salvaged: Numbers,
    resolved: Resolved,
}

/// Damage that is history. Any change to it makes it a finding again.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Resolved {
    /// Segment, offset, and the bounds of the events.
    losses: BTreeSet<[u64; 4]>,
    /// Segment, offset, and bad bytes.
    gaps: BTreeSet<[u64; 3]>,
}

impl RepairHistory {
    pub fn read(log: &View) -> Result<Self, Error> {
        let mut history = Self::default();
        for (_, key, value, _) in log.state().cursors.iter().filter(|(owner, ..)| *owner == OWNER) {
            match key {
                SALVAGED => history.salvaged = value.json().ok_or_else(|| Error::Cursor(key.to_owned()))?,
                RESOLVED => history.resolved = value.json().ok_or_else(|| Error::Cursor(key.to_owned()))?,
                _ => {}
            }
        }
        Ok(history)
    }

    pub fn has_loss(&self, loss: &Loss) -> bool {
        self.resolved.losses.contains(&loss_key(loss))
    }

    pub fn unresolved(&self, gaps: Vec<Gap>) -> impl Iterator<Item = Gap> {
        gaps.into_iter().filter(|gap| !self.resolved.gaps.contains(&gap_key(gap)))
    }

    pub fn note_salvaged(salvaged: &Numbers) -> CursorUpdate {
        CursorUpdate::json(SALVAGED, salvaged)
    }

    pub fn resolve<'a>(losses: impl Iterator<Item = &'a Loss>, gaps: &[Gap]) -> CursorUpdate {
        let (losses, gaps) = (losses.map(loss_key).collect(), gaps.iter().map(gap_key).collect());
        CursorUpdate::json(RESOLVED, &Resolved { losses, gaps })
    }
}

fn loss_key(loss: &Loss) -> [u64; 4] {
    [*loss.segments.start(), loss.offset, loss.events.start, loss.events.end]
}

fn gap_key(gap: &Gap) -> [u64; 3] {
    [gap.segment, gap.offsets.start, gap.bad_bytes]
}
