//! Where events go that can never flow on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::{Channel, ChannelError, ComponentError, Stalls, check_event_size};
use crate::event::{Batch, EventRef, HeaderBuf, Headers, MAX_BODY_BYTES, MAX_HEADER_BYTES};

const REASON_HEADER: &str = "logchute.dead.reason";
const ORIGIN_HEADER: &str = "logchute.dead.from";
/// Says which piece of an event a dead letter is, if the event is too large to be kept whole.
const PIECE_HEADER: &str = "logchute.dead.piece";
const MAX_REASON_BYTES: usize = 1000;
/// More than the three headers above take.
const OWN_HEADER_BYTES: usize = 4096;
/// An unused channel is closed after this long, so that `channel-inspect` can lock it.
const CLOSE_AFTER: Duration = Duration::from_secs(5);
const STALL: &str = "dead letters";

type Opener = dyn Fn() -> Result<Arc<dyn Channel>, ComponentError> + Send + Sync;

/// A component's dead-letter channel, which is opened when it is first needed.
pub struct DeadLetters {
    place: String,
    open: Box<Opener>,
    in_use: Mutex<Option<Arc<InUse>>>,
    stalls: Stalls,
    /// How long the stall lasts with no sign that events still wait.
    lapse: Duration,
    /// The last such sign.
    stalled: Mutex<Option<Instant>>,
}

/// The open channel. A put shares it and holds no lock, so that the puts of several senders can share a sync.
struct InUse {
    channel: Arc<dyn Channel>,
    last_used: Mutex<Instant>,
}

impl DeadLetters {
    /// Dead letters in the channel that `open` gives. `place` says where that is, for the log.
    pub fn new(
        place: impl Into<String>,
        open: impl Fn() -> Result<Arc<dyn Channel>, ComponentError> + Send + Sync + 'static,
    ) -> Self {
        let (in_use, stalls, lapse, stalled) = Default::default();
        Self { place: place.into(), open: Box::new(open), in_use, stalls, lapse, stalled }
    }

    /// Has a failure stall the component, until letters are kept again or none was offered for `lapse`.
    pub(crate) fn reporting_to(mut self, stalls: &Stalls, lapse: Duration) -> Self {
        (self.stalls, self.lapse) = (stalls.clone(), lapse);
        self
    }

    /// Commits the events, each with its reason and `origin` in headers.
    pub(super) fn keep<'a>(
        &self,
        origin: &str,
        letters: impl Iterator<Item = (EventRef<'a>, &'a str)>,
    ) -> Result<(), ChannelError> {
        let open = self.share().map_err(|error| self.stall(origin, error))?;
        match put(&*open.channel, origin, letters) {
            Ok((count, reason)) => {
                log::warn!("{origin} dead-lettered {count} event(s) to {}: {reason}", self.place);
                *open.last_used.lock() = Instant::now();
                self.clear_stall();
                Ok(())
            }
            Err(error) => {
                // Another put may have failed first, and a third may have opened the channel anew.
                self.close_if(&mut self.in_use.lock(), |current| Arc::ptr_eq(current, &open));
                Err(self.stall(origin, error.into()))
            }
        }
    }

    fn share(&self) -> Result<Arc<InUse>, ComponentError> {
        let mut in_use = self.in_use.lock();
        let open = match in_use.take() {
            Some(open) => open,
            None => Arc::new(InUse { channel: (self.open)()?, last_used: Mutex::new(Instant::now()) }),
        };
        Ok(Arc::clone(in_use.insert(open)))
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.lock().is_some()
    }

    /// Notes that events still wait, although they have not been offered again.
    pub(super) fn renew_stall(&self) {
        self.stalled.lock().iter_mut().for_each(|sign| *sign = Instant::now());
    }

    pub(super) fn clear_stall(&self) {
        if self.stalled.lock().take().is_some() {
            self.stalls.clear(STALL);
        }
    }

    /// Also ends a stall that has lapsed. Call it now and then.
    pub(super) fn close_if_idle(&self) {
        let Some(mut in_use) = self.in_use.try_lock() else { return };
        if self.stalled.lock().is_some_and(|sign| sign.elapsed() > self.lapse) {
            self.clear_stall();
        }
        self.close_if(&mut in_use, |open| {
            Arc::strong_count(open) == 1 && open.last_used.lock().elapsed() > CLOSE_AFTER
        });
    }

    fn close_if(&self, in_use: &mut Option<Arc<InUse>>, is_due: impl FnOnce(&mut Arc<InUse>) -> bool) {
        if let Some(open) = in_use.take_if(is_due)
            && let Err(error) = open.channel.close()
        {
            log::error!("cannot close the dead letters in {}: {error}", self.place);
        }
    }

    fn stall(&self, origin: &str, error: ComponentError) -> ChannelError {
        let message = format!("cannot keep dead letters in {} (see `deadLetterDir`): {error}", self.place);
        *self.stalled.lock() = Some(Instant::now());
        // A listener only has its senders try again, so nothing else would show the cause.
        if self.stalls.report(STALL, &message) {
            log::warn!("{origin} holds events back: {message}");
        }
        ChannelError::Unavailable(Arc::new(ComponentError::outage(message)))
    }
}

impl Drop for DeadLetters {
    fn drop(&mut self) {
        self.close_if(&mut self.in_use.lock(), |_| true);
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
