//! Where events go that can never flow on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::{Channel, ChannelError, ComponentError};
use crate::event::{Batch, EventRef, HeaderBuf, MAX_HEADER_BYTES};

const REASON_HEADER: &str = "logchute.dead.reason";
const ORIGIN_HEADER: &str = "logchute.dead.from";
const MAX_REASON_BYTES: usize = 1000;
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
    for (event, reason) in letters {
        if batch.len() == channel.transaction_capacity() {
            channel.put_batch(&batch, origin, &[])?;
            batch.clear();
        }
        last_reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        headers.assign(event.headers);
        headers.set(REASON_HEADER, last_reason);
        headers.set(ORIGIN_HEADER, origin);
        let has_room = headers.view().encoded().len() <= MAX_HEADER_BYTES;
        batch.push(if has_room { EventRef { headers: headers.view(), ..event } } else { event });
        count += 1;
    }
    channel.put_batch(&batch, origin, &[])?;
    Ok((count, last_reason))
}
