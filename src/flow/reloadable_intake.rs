//! The intake of a source that keeps running while its channels, interceptors and selector are replaced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::runner::{Control, Phase};
use super::{ChannelProcessor, Routing};
use crate::api::{ChannelError, Cursor, CursorUpdate, Environment, EventId, Intake, Receipt};
use crate::event::Batch;

/// How long puts wait for a closed channel to be opened again. After that they fail at once until it is.
const REOPEN_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);
/// How long a batch may be with the interceptors once its source has been told to stop.
const INTERCEPTOR_GRACE: Duration = Duration::from_secs(2);

/// Puts through whichever channels are open now. Receipts would not outlast a change, so it gives none.
pub(crate) struct ReloadableIntake {
    pub(super) source: Environment,
    pub(super) control: Arc<Control>,
    routing: Mutex<Arc<Routing>>,
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    processor: Option<Arc<ChannelProcessor>>,
    batch_limit: usize,
    is_paused: bool,
    puts_under_way: usize,
    closed_since: Option<Instant>,
}

impl ReloadableIntake {
    pub(crate) fn new(source: Environment, control: Arc<Control>, routing: Arc<Routing>) -> Self {
        Self { source, control, routing: routing.into(), state: Mutex::default(), resumed: Condvar::new() }
    }

    pub(crate) fn routing(&self) -> Arc<Routing> {
        Arc::clone(&self.routing.lock())
    }

    /// Makes a processor for the channels as they are open now.
    pub(super) fn connect(&self) -> Result<Arc<ChannelProcessor>, ChannelError> {
        let control = Arc::clone(&self.control);
        let processor = ChannelProcessor::with_routing(&self.source, self.routing())?;
        Ok(Arc::new(processor.with_stop_signal(INTERCEPTOR_GRACE, move || control.phase() != Phase::Run)))
    }

    /// Makes new puts wait.
    pub(crate) fn pause(&self) {
        self.state.lock().is_paused = true;
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.state.lock().is_paused
    }

    /// Whether it is paused, and a put is still under way.
    pub(crate) fn is_pausing(&self) -> bool {
        let state = self.state.lock();
        state.is_paused && state.puts_under_way > 0
    }

    pub(crate) fn resume(&self) {
        let mut state = self.state.lock();
        (state.is_paused, state.closed_since) = (false, None);
        self.resumed.notify_all();
    }

    /// Lets puts go on by a new route.
    pub(crate) fn redirect(&self, routing: Arc<Routing>) {
        let mut state = self.state.lock();
        state.is_paused = true;
        let old = (std::mem::replace(&mut *self.routing.lock(), routing), state.processor.take());
        drop(state);
        // This closes the old route's dead letters, which syncs them.
        drop(old);
        self.resume();
    }

    /// Follows a channel that was opened again. Fails while one is not open.
    pub(super) fn follow_channels(&self) -> Result<(), ChannelError> {
        let processor = self.processor(&mut self.state.lock())?;
        processor.maintain();
        Ok(())
    }

    fn processor(&self, state: &mut State) -> Result<Arc<ChannelProcessor>, ChannelError> {
        let current = state.processor.take().filter(|processor| processor.required.check().is_ok());
        let processor = current.map_or_else(|| self.connect(), Ok)?;
        state.batch_limit = processor.batch_limit();
        Ok(Arc::clone(state.processor.insert(processor)))
    }

    /// Calls `put` with the processor, and again with another if a channel is closed meanwhile.
    fn put_through<T>(
        &self,
        mut put: impl FnMut(&ChannelProcessor) -> Result<T, ChannelError>,
    ) -> Result<T, ChannelError> {
        let mut state = self.state.lock();
        let mut refused_by: Option<Arc<ChannelProcessor>> = None;
        loop {
            self.resumed.wait_while(&mut state, |state| state.is_paused);
            // Putting again through the same channels would only repeat the shares of those that are open.
            let is_new = |new: &_| !refused_by.as_ref().is_some_and(|old| Arc::ptr_eq(old, new));
            if let Some(processor) = self.processor(&mut state).ok().filter(is_new) {
                state.puts_under_way += 1;
                let outcome =
                    MutexGuard::unlocked(&mut state, || self.control.health.watch(|| put(&processor)));
                state.puts_under_way -= 1;
                if !matches!(outcome, Err(ChannelError::Closed)) {
                    state.closed_since = None;
                    return outcome;
                }
                refused_by = Some(processor);
            }
            // A source that is stopping needs its time to count what it cannot store.
            if self.control.phase() != Phase::Run
                || state.closed_since.get_or_insert_with(Instant::now).elapsed() >= REOPEN_PATIENCE
            {
                return Err(ChannelError::Closed);
            }
            self.resumed.wait_for(&mut state, POLL);
        }
    }
}

impl Intake for ReloadableIntake {
    fn put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.put_through(|processor| processor.put(batch, cursors)).map(|_| Receipt::default())
    }

    fn put_once(&self, batch: &Batch, ids: &[Option<EventId>]) -> Result<Vec<EventId>, ChannelError> {
        let mut tries = 0;
        let mut known = self.put_through(|processor| {
            tries += 1;
            processor.put_once(batch, ids)
        })?;
        // A second try meets the ids that the first has stored, which the sender would not expect to be known.
        known.retain(|id| tries == 1 || id.sequence == EventId::NEVER_GIVEN);
        Ok(known)
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.put(batch, cursors)
    }

    fn wait(&self, _: &Receipt) -> Result<(), ChannelError> {
        Ok(())
    }

    fn is_safe(&self, _: &Receipt) -> Result<bool, ChannelError> {
        Ok(false)
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        let processor = self.processor(&mut self.state.lock())?;
        Ok((processor.cursors()?.0, Receipt::default()))
    }

    fn batch_limit(&self) -> usize {
        self.state.lock().batch_limit.max(1)
    }
}
