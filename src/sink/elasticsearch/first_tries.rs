//! When events were first sent. One without a time of its own goes to the index for that time, and so must its retry,
//! since only there is its id known.

use crate::api::{ComponentError, CursorStore, CursorUpdate};

const KEY: &str = "first-tries";
const VERSION: u8 = 1;
/// An event that is retried for more periods of the index's name than this takes the oldest that is left.
const MAX_PERIODS: usize = 256;

/// Oldest first: the sequence number at which each period's events end, and a time in it, in milliseconds.
#[derive(Default)]
pub(super) struct FirstTries {
    periods: Vec<(u64, i64)>,
    is_changed: bool,
}

impl FirstTries {
    pub fn load(cursors: &dyn CursorStore) -> Result<Self, ComponentError> {
        let Some(cursor) = cursors.load()?.into_iter().find(|cursor| cursor.key == KEY) else {
            return Ok(Self::default());
        };
        let periods = cursor.decode(|version, fields| {
            fields
                .list(|fields| Some((fields.number()?, fields.number::<u64>()? as i64)))
                .filter(|_| version == VERSION)
        })?;
        Ok(Self { periods, is_changed: false })
    }

    /// The time that the event goes by. `is_current` says whether an earlier time gives the same names as now.
    pub fn time_of(&mut self, sequence: u64, now_millis: i64, is_current: impl FnOnce(i64) -> bool) -> i64 {
        if let Some((_, millis)) = self.periods.get(self.periods.partition_point(|(end, _)| *end <= sequence))
        {
            return *millis;
        }
        let millis =
            self.periods.pop_if(|(_, millis)| is_current(*millis)).map_or(now_millis, |(_, millis)| millis);
        self.periods.push((sequence + 1, millis));
        self.periods.drain(..self.periods.len().saturating_sub(MAX_PERIODS));
        self.is_changed = true;
        millis
    }

    /// Call it before the events are sent.
    pub fn store(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        if self.is_changed {
            cursors.store(&[CursorUpdate::encode(KEY, VERSION, |out| {
                out.list(self.periods.iter(), |out, (end, millis)| out.number(*end).number(*millis as u64))
            })])?;
            self.is_changed = false;
        }
        Ok(())
    }
}
