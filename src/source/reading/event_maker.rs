//! Turning a framer's record into an event.

use super::lines::Scratch;
use super::{LineError, LineFormat};
use crate::event::{EventRef, HeaderBuf, Headers, MAX_BODY_BYTES};

#[derive(Default)]
pub(super) struct EventMaker {
    /// Whether events get the `byteoffset` header.
    pub offset_header: bool,
    /// The file's headers with those of the last record, which the next one often shares.
    headers: HeaderBuf,
    added: HeaderBuf,
    scratch: Scratch,
}

impl EventMaker {
    /// Begins on the records of a file that has these headers.
    pub fn begin(&mut self, headers: Headers<'_>) {
        self.headers.assign(headers);
        self.added.clear();
    }

    /// Gives back the memory that a long record took.
    pub fn shrink(&mut self) {
        self.scratch = Scratch::default();
    }

    /// The event for a record that starts at `offset`. `headers` are those that were begun with.
    #[inline]
    pub fn make<'a>(
        &'a mut self,
        record: EventRef<'a>,
        offset: u64,
        format: &LineFormat,
        headers: Headers<'a>,
    ) -> Result<EventRef<'a>, LineError> {
        let body = format.body(record.body, &mut self.scratch)?;
        if body.len() > MAX_BODY_BYTES {
            return Err(LineError::TooLong(MAX_BODY_BYTES));
        }
        if !self.offset_header && record.headers.is_empty() {
            return Ok(EventRef { headers, body });
        }
        if !self.added.has_bytes_of(record.headers) {
            self.added.assign(record.headers);
            self.headers.assign(headers);
            record.headers.iter().for_each(|(key, value)| self.headers.set(key, value));
        }
        if self.offset_header {
            self.headers.set("byteoffset", itoa::Buffer::new().format(offset));
        }
        Ok(EventRef { headers: self.headers.view(), body })
    }
}
