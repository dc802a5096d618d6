//! Applies the selector to one transaction's worth of intercepted events.

use std::sync::atomic::Ordering::Relaxed;

use super::Routing;
use super::interceptors::{Cause, Outcome, Piece};
use super::retries::{Destinations, EventId, Progress};
use super::routing::{Order, Selector, Unmatched};
use crate::api::{Limit, check_event_size};
use crate::event::{Batch, EventRef};

/// A put, after the interceptors.
pub(super) struct Intercepted<'a> {
    /// The events as the source gave them.
    pub(super) original: &'a Batch,
    pub(super) kept: &'a Batch,
    /// Those that are yet to be selected.
    pub(super) pieces: &'a [Piece],
    /// Whether an earlier try left some of its events in a channel.
    pub(super) is_resumed: bool,
}

/// Where the events go, in buffers that are used again.
#[derive(Default)]
pub(super) struct Selection {
    /// One batch for each lane, or a single one for all.
    by_lane: Vec<Batch>,
    pub(super) routes: Vec<(EventId, Destinations)>,
    pub(super) dead: Batch,
    /// One for each of `dead`.
    pub(super) causes: Vec<(EventId, Cause)>,
    /// How many were dropped by an interceptor, and how many for want of a route.
    pub(super) filtered: u64,
    pub(super) unrouted: u64,
}

impl Selection {
    /// Takes the first events of `put`, up to `capacity` pieces, and leaves out the destinations that they have
    /// reached already. The pieces of one event stay together.
    pub(super) fn fill(
        &mut self,
        routing: &Routing,
        put: &mut Intercepted<'_>,
        done: &Progress,
        capacity: usize,
    ) {
        let is_shared = matches!(routing.selector, Selector::All) && !put.is_resumed;
        self.clear(if is_shared { 1 } else { routing.lanes.len() });
        let mut room = capacity;
        for pieces in put.pieces.chunk_by(|one, next| one.origin == next.origin) {
            let size = count_kept(put.kept, pieces, capacity);
            let Some(left) = room.checked_sub(*size.as_ref().unwrap_or(&0)) else { return };
            (room, put.pieces) = (left, &put.pieces[pieces.len()..]);
            let whole = EventId::whole(pieces[0].origin);
            if let Err(cause) = size {
                self.dead_letter(whole, put.original.at(pieces[0].origin), cause);
                continue;
            }
            for (number, Piece { outcome, .. }) in pieces.iter().enumerate() {
                let (event, rejection) = match outcome {
                    Outcome::Kept(at) => (put.kept.at(*at), None),
                    Outcome::Rejected(rejected) => (rejected.0.view(), Some(&rejected.1)),
                    // The others have failed the whole event above.
                    Outcome::Dropped | Outcome::Failed(_) | Outcome::CutShort => {
                        self.filtered += 1;
                        continue;
                    }
                };
                let id = if pieces.len() == 1 { whole } else { whole.piece(number, event.body) };
                match (done.of(id), rejection) {
                    (reached, _) if reached.overlaps(Destinations::DEAD_LETTERS) => {}
                    (_, Some(cause)) => self.dead_letter(id, event, cause.clone()),
                    _ if is_shared => {
                        self.by_lane[0].push(event);
                        self.routes.push((id, Destinations::LANES));
                    }
                    (reached, None) => self.select(routing, id, event, reached),
                }
            }
        }
    }

    pub(super) fn events_for(&self, lane: usize) -> &Batch {
        &self.by_lane[lane.min(self.by_lane.len() - 1)]
    }

    fn clear(&mut self, batches: usize) {
        self.by_lane.resize_with(batches, Batch::new);
        self.by_lane.iter_mut().chain([&mut self.dead]).for_each(Batch::clear);
        self.routes.clear();
        self.causes.clear();
        (self.filtered, self.unrouted) = (0, 0);
    }

    fn select(&mut self, routing: &Routing, id: EventId, event: EventRef<'_>, reached: Destinations) {
        let mut route = Destinations::NONE;
        let mut send_to = |lane: usize| {
            if !reached.overlaps(Destinations::lane(lane)) {
                self.by_lane[lane].push(event);
                route.add(Destinations::lane(lane));
            }
        };
        match &routing.selector {
            Selector::All => (0..routing.lanes.len()).for_each(send_to),
            Selector::ByHeader { header, routes, default } => {
                match &event.headers.get(header).and_then(|value| routes.get(value)).unwrap_or(default)[..] {
                    [] if routing.unmatched == Unmatched::Drop => self.unrouted += 1,
                    [] => self.dead_letter(id, event, Cause::NoRoute),
                    lanes => lanes.iter().copied().for_each(send_to),
                }
            }
            Selector::One { .. } if reached.overlaps(Destinations::LANES) => {}
            Selector::One { order: Order::RoundRobin, turn } => {
                send_to(turn.fetch_add(1, Relaxed) % routing.lanes.len());
            }
            Selector::One { order: Order::Random, .. } => send_to(fastrand::usize(..routing.lanes.len())),
        }
        self.routes.push((id, route));
    }

    fn dead_letter(&mut self, id: EventId, event: EventRef<'_>, cause: Cause) {
        self.dead.push(event);
        self.causes.push((id, cause));
    }
}

/// How many of one event's pieces flow on, or why none may.
fn count_kept(kept: &Batch, pieces: &[Piece], capacity: usize) -> Result<usize, Cause> {
    let mut count = 0;
    for Piece { outcome, .. } in pieces {
        match outcome {
            Outcome::Kept(at) => check_event_size(kept.at(*at)).map(|()| count += 1)?,
            Outcome::Failed(cause) => return Err(Cause::clone(cause)),
            Outcome::CutShort => return Err(Cause::Stopping),
            Outcome::Dropped | Outcome::Rejected(_) => {}
        }
    }
    Limit::check("events made from one", count as u64, capacity as u64, "raise `transactionCapacity`")?;
    Ok(count)
}
