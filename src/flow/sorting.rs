//! Sorts one transaction's worth of events: into each lane's share, the dead letters, or nowhere.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Routing;
use super::interceptors::Watchdog;
use super::retries::{Places, Progress};
use super::routing::{Order, Selector, Unmatched};
use crate::api::{Limit, Verdict, check_event_size};
use crate::event::{Batch, Event, EventRef};

/// Why an event is dead-lettered.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the selector chose no channel for it")]
    NoRoute,
    #[error("{0}")]
    Interceptor(String),
    #[error("no channel can hold it: {0}")]
    TooLarge(Limit),
    #[error("its source had to stop before its slow interceptors got to it")]
    Stopping,
}

/// The outcome, in buffers that are used again.
#[derive(Default)]
pub(super) struct Sorted {
    /// One batch for each lane, or a single one for all.
    shares: Vec<Batch>,
    /// For each event in a share, its index in the put and the lanes that it goes to.
    pub(super) routes: Vec<(usize, Places)>,
    pub(super) dead: Batch,
    /// For each of `dead`, its index in the put and why it is there.
    pub(super) causes: Vec<(usize, Cause)>,
    /// How many were dropped by an interceptor, and how many for want of a route.
    pub(super) filtered: u64,
    pub(super) unrouted: u64,
    edited: Event,
}

impl Sorted {
    /// Sorts the events of `batch` in `range`, leaving out the places that they have reached already.
    pub(super) fn fill(
        &mut self,
        routing: &Routing,
        (batch, range): (&Batch, Range<usize>),
        progress: &Progress,
        watchdog: &Watchdog,
    ) {
        let is_one_share =
            matches!(routing.selector, Selector::All) && !progress.any_reached(range.clone(), Places::LANES);
        self.clear(if is_one_share { 1 } else { routing.lanes.len() });
        let (mut edited, mut timer) = (std::mem::take(&mut self.edited), watchdog.start());
        for (index, event) in range.filter_map(|index| Some((index, batch.get(index)?))) {
            let reached = progress.of(index);
            if reached.overlaps(Places::DEAD_LETTERS) {
                continue;
            }
            let intercepted = if routing.interceptors.is_empty() {
                Ok(event)
            } else if !timer.may_go_on() {
                Err(Cause::Stopping)
            } else {
                match routing.interceptors.run(event, &mut edited) {
                    Verdict::Keep => Ok(edited.view()),
                    Verdict::DeadLetter(reason) => Err(Cause::Interceptor(reason)),
                    Verdict::Drop => {
                        self.filtered += 1;
                        continue;
                    }
                }
            };
            match intercepted.and_then(|kept| check_event_size(kept).map(|()| kept).map_err(Cause::TooLarge))
            {
                Ok(kept) if is_one_share => {
                    self.shares[0].push(kept);
                    self.routes.push((index, Places::LANES));
                }
                Ok(kept) => self.select(routing, index, kept, reached),
                Err(cause) => self.dead_letter(index, event, cause),
            }
        }
        self.edited = edited;
    }

    pub(super) fn share(&self, lane: usize) -> &Batch {
        &self.shares[lane.min(self.shares.len() - 1)]
    }

    fn clear(&mut self, shares: usize) {
        self.shares.resize_with(shares, Batch::new);
        self.shares.iter_mut().chain([&mut self.dead]).for_each(Batch::clear);
        self.routes.clear();
        self.causes.clear();
        (self.filtered, self.unrouted) = (0, 0);
    }

    fn select(&mut self, routing: &Routing, index: usize, event: EventRef<'_>, reached: Places) {
        let mut route = Places::NONE;
        let mut send_to = |lane: usize| {
            if !reached.overlaps(Places::lane(lane)) {
                self.shares[lane].push(event);
                route = route | Places::lane(lane);
            }
        };
        match &routing.selector {
            Selector::All => (0..routing.lanes.len()).for_each(send_to),
            Selector::ByHeader { header, routes, default } => {
                match &event.headers.get(header).and_then(|value| routes.get(value)).unwrap_or(default)[..] {
                    [] if routing.unmatched == Unmatched::Drop => self.unrouted += 1,
                    [] => self.dead_letter(index, event, Cause::NoRoute),
                    lanes => lanes.iter().copied().for_each(send_to),
                }
            }
            Selector::One { .. } if reached.overlaps(Places::LANES) => {}
            Selector::One { order: Order::RoundRobin, turn } => {
                send_to(turn.fetch_add(1, Relaxed) % routing.lanes.len());
            }
            Selector::One { order: Order::Random, .. } => send_to(fastrand::usize(..routing.lanes.len())),
        }
        self.routes.push((index, route));
    }

    fn dead_letter(&mut self, index: usize, event: EventRef<'_>, cause: Cause) {
        self.dead.push(event);
        self.causes.push((index, cause));
    }
}

/// The events in `range`, which are only copied if they are not the whole batch.
pub(super) fn slice(batch: &Batch, range: Range<usize>) -> Cow<'_, Batch> {
    if range.len() == batch.len() {
        Cow::Borrowed(batch)
    } else {
        Cow::Owned(range.filter_map(|index| batch.get(index)).collect())
    }
}
