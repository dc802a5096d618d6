//! Events and cursors whose every byte follows from two numbers, so that a wrong one is always noticed.

use serde::{Deserialize, Serialize};

use super::Violation;
use crate::api::{Cursor, CursorUpdate};
use crate::{Event, EventRef};

/// The owners of cursors in every workload.
pub(super) const OWNERS: [&str; 4] = ["source:a", "source:b", "sink:a", "sink:b"];

/// The header that some events have, with their serial.
pub(super) const LABEL: &str = "n";
/// Every seventh event that is long enough holds these bytes, and nothing else on a disk does.
pub(super) const PLAINTEXT: [u8; 24] = [0xff; 24];

const SERIAL_BYTES: usize = 8;

/// Stands for an event or a cursor's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct TestValue {
    pub serial: u64,
    pub len: usize,
}

impl TestValue {
    /// All but the first bytes repeat this. The period is odd, so that a sector or block in the wrong place shows.
    fn pattern(self) -> [u8; 7] {
        // Zeros look like a hole, a tear or the end of a log.
        let [pattern @ .., _] = match self.serial % 7 {
            0 => [0; 8],
            1 => [PLAINTEXT[0]; 8],
            _ => fastrand::Rng::with_seed(self.serial).u64(..).to_le_bytes(),
        };
        pattern
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = self.pattern().repeat(self.len.div_ceil(7));
        bytes.truncate(self.len);
        if let Some(head) = bytes.first_chunk_mut() {
            *head = self.serial.to_le_bytes();
        }
        bytes
    }

    /// Whether its event has the header [`LABEL`].
    pub fn is_labelled(self) -> bool {
        self.len < SERIAL_BYTES || self.serial.is_multiple_of(3)
    }

    pub fn event(self) -> Event {
        let event = Event::new(self.bytes());
        if self.is_labelled() { event.with_header(LABEL, &self.serial.to_string()) } else { event }
    }

    pub fn of_event(event: EventRef<'_>) -> Result<Self, Violation> {
        let serial = serial_in(event.body).or_else(|| event.headers.get(LABEL)?.parse().ok());
        let value = serial.map(|serial| Self { serial, len: event.body.len() });
        value.filter(|value| value.is(event)).ok_or_else(|| {
            Violation::new(format!("a damaged event of {} bytes was delivered", event.body.len()))
        })
    }

    /// Compares without making the event, since every event of every crash comes here. The serial is known to match.
    fn is(self, event: EventRef<'_>) -> bool {
        let (pattern, mut headers) = (self.pattern(), event.headers.iter());
        let start = if self.len < SERIAL_BYTES { 0 } else { SERIAL_BYTES };
        let rest = &event.body[start..];
        let is_label = |(key, value): (&str, &str)| key == LABEL && value.parse() == Ok(self.serial);
        (!self.is_labelled() || headers.next().is_some_and(is_label))
            && headers.next().is_none()
            && rest.iter().take(7).zip(start..).all(|(byte, at)| *byte == pattern[at % 7])
            && rest.get(7..).is_none_or(|later| rest.starts_with(later))
    }
}

fn serial_in(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}

/// Names a cursor: an index into [`OWNERS`], and a key.
pub(super) type CursorName = (usize, u8);

/// Sets a cursor, or deletes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CursorChange {
    pub key: u8,
    pub value: Option<TestValue>,
}

impl CursorChange {
    pub fn set(key: u8, serial: u64) -> Self {
        Self { key, value: Some(TestValue { serial, len: SERIAL_BYTES + serial as usize % 24 }) }
    }

    pub fn update(self) -> CursorUpdate {
        match self.value {
            Some(value) => CursorUpdate::set(self.key.to_string(), value.serial as u8, value.bytes()),
            None => CursorUpdate::delete(self.key.to_string()),
        }
    }
}

/// The key and value that a stored cursor stands for.
pub(super) fn read_cursor(cursor: &Cursor) -> Result<(u8, TestValue), Violation> {
    let read = || {
        let (key, serial) = (cursor.key.parse().ok()?, serial_in(&cursor.value.bytes)?);
        let change = CursorChange::set(key, serial);
        (change.update().value? == cursor.value).then_some((key, change.value?))
    };
    read().ok_or_else(|| Violation::new(format!("a damaged cursor was returned: {cursor:?}")))
}
