//! Where events go that can never flow on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::{Channel, ChannelError, ComponentError, check_event_size};
use crate::event::{Batch, EventRef, HeaderBuf, Headers, MAX_BODY_BYTES, MAX_HEADER_BYTES};

const REASON_HEADER: &str = "logchute.dead.reason";
const ORIGIN_HEADER: &str = "logchute.dead.from";
/// Says which piece of an event a dead letter is, if the event is too large to be kept whole.
const PIECE_HEADER: &str = "logchute.dead.piece";
const MAX_REASON_BYTES: usize = 1000;
/// More than the three headers above take.
const OWN_HEADER_BYTES: usize = 4096;
/// An unused channel is closed after this long, so that `channel-inspect` can lock it.
const LINGER: Duration = Duration::from_secs(5);

type Opener = dyn Fn() -> Result<Arc<dyn Channel>, ComponentError> + Send + Sync;

/// A component's dead-letter channel, which is opened when it is first needed.
pub struct DeadLetters {
    place: String,
    open: Box<Opener>,
    in_use: Mutex<Option<(Arc<dyn Channel>, Instant)>>,
}

impl DeadLetters {
    /// Dead letters in the channel that `open` gives. `place` says where that is, for the log.
    pub fn new(
        place: impl Into<String>,
        open: impl Fn() -> Result<Arc<dyn Channel>, ComponentError> + Send + Sync + 'static,
    ) -> Self {
        Self { place: place.into(), open: Box::new(open), in_use: Mutex::new(None) }
    }

    /// Commits the events, each with its reason and `origin` in headers.
    pub(super) fn keep<'a>(
        &self,
        origin: &str,
        letters: impl Iterator<Item = (EventRef<'a>, &'a str)>,
    ) -> Result<(), ChannelError> {
        let mut in_use = self.in_use.lock();
        let channel = match in_use.take() {
            Some((channel, _)) => channel,
            None => (self.open)().map_err(|error| self.unavailable(error))?,
        };
        match put(&*channel, origin, letters) {
            Ok((count, reason)) => {
                log::warn!("{origin} dead-lettered {count} event(s) to {}: {reason}", self.place);
                *in_use = Some((channel, Instant::now()));
                Ok(())
            }
            Err(error) => {
                self.close(&*channel);
                Err(self.unavailable(error.into()))
            }
        }
    }

    pub(super) fn close_if_idle(&self) {
        let Some(mut in_use) = self.in_use.try_lock() else { return };
        if let Some((channel, _)) = in_use.take_if(|(_, used)| used.elapsed() > LINGER) {
            self.close(&*channel);
        }
    }

    fn close(&self, channel: &dyn Channel) {
        if let Err(error) = channel.close() {
            log::error!("cannot close the dead letters in {}: {error}", self.place);
        }
    }

    fn unavailable(&self, error: ComponentError) -> ChannelError {
        let message = format!("cannot keep dead letters in {} (see `deadLetterDir`): {error}", self.place);
        ChannelError::Unavailable(Arc::new(ComponentError::outage(message)))
    }
}

impl Drop for DeadLetters {
    fn drop(&mut self) {
        if let Some((channel, _)) = self.in_use.get_mut().take() {
            self.close(&*channel);
        }
    }
}

/// Returns the count, and the last reason.
fn put<'a>(
    channel: &dyn Channel,
    origin: &str,
    letters: impl Iterator<Item = (EventRef<'a>, &'a str)>,
) -> Result<(usize, &'a str), ChannelError> {
    let (mut batch, mut headers) = (Batch::new(), HeaderBuf::new());
    let (mut count, mut last_reason) = (0, "");
    for (whole, reason) in letters {
        last_reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        for (event, piece) in pieces(whole) {
            if batch.len() == channel.transaction_capacity() || batch.size() >= MAX_BODY_BYTES {
                channel.put_batch(&batch, origin, &[])?;
                batch.clear();
            }
            headers.assign(event.headers);
            headers.set(REASON_HEADER, last_reason);
            headers.set(ORIGIN_HEADER, origin);
            piece.iter().for_each(|piece| headers.set(PIECE_HEADER, piece));
            let has_room = headers.view().encoded().len() <= MAX_HEADER_BYTES;
            batch.push(if has_room { EventRef { headers: headers.view(), ..event } } else { event });
        }
        count += 1;
    }
    channel.put_batch(&batch, origin, &[])?;
    Ok((count, last_reason))
}

/// The event itself if a channel can hold it. Otherwise the pieces of its body, each with a label, and
/// before them its encoded headers if those are too large to go along.
fn pieces(event: EventRef<'_>) -> Vec<(EventRef<'_>, Option<String>)> {
    if check_event_size(event).is_ok() {
        return vec![(event, None)];
    }
    let (headers, apart) = match event.headers.encoded() {
        encoded if encoded.len() + OWN_HEADER_BYTES > MAX_HEADER_BYTES => (Headers::default(), encoded),
        _ => (event.headers, &[][..]),
    };
    let mut pieces = Vec::new();
    for (part, bytes) in [("headers", apart), ("body", event.body)] {
        let count = bytes.len().div_ceil(MAX_BODY_BYTES);
        for (body, number) in bytes.chunks(MAX_BODY_BYTES).zip(1..) {
            pieces.push((EventRef { headers, body }, Some(format!("{part} {number}/{count}"))));
        }
    }
    pieces
}
