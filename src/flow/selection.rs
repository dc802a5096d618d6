//! Applies the selector to one transaction's worth of intercepted events.

use std::sync::atomic::Ordering::Relaxed;

use super::Routing;
use super::interceptors::{Cause, Outcome, Piece};
use super::retries::{Destinations, PieceKey, Progress};
use super::routing::{Order, Selector, Unmatched};
use super::sender_ids::SenderIds;
use crate::api::{EventId, Limit, check_event_size};
use crate::event::{Batch, EventRef};

/// A put, after the interceptors.
pub(super) struct Intercepted<'a> {
    /// The events as the source gave them.
    pub(super) original: &'a Batch,
    pub(super) kept: &'a Batch,
    /// Those that are yet to be selected.
    pub(super) pieces: &'a [Piece],
    pub(super) ids: Option<&'a SenderIds<'a>>,
}

impl Intercepted<'_> {
    fn id_of(&self, origin: usize) -> Option<EventId> {
        self.ids?.get(origin)
    }
}

/// Where the events go, in buffers that are used again.
#[derive(Default)]
pub(super) struct Selection {
    by_lane: Vec<LaneEvents>,
    /// The places in the put of the events that it has dealt with.
    pub(super) origins: Vec<usize>,
    pub(super) routes: Vec<(PieceKey, Destinations)>,
    pub(super) dead: Batch,
    /// One for each of `dead`.
    pub(super) causes: Vec<(PieceKey, Cause)>,
    /// How many were dropped by an interceptor, and how many for want of a route.
    pub(super) filtered: u64,
    pub(super) unrouted: u64,
}

#[derive(Default)]
struct LaneEvents {
    /// Their places among the kept events.
    chosen: Vec<usize>,
    /// The places in the put of the events that they were made from.
    origins: Vec<usize>,
    /// Empty if the lane gets all of those.
    copy: Batch,
}

impl Selection {
    /// Takes the first events of `put`, up to `capacity` pieces, and leaves out the destinations that they have
    /// reached already. The pieces of one event stay together, and the ids of all are of one incarnation.
    pub(super) fn fill(
        &mut self,
        routing: &Routing,
        put: &mut Intercepted<'_>,
        done: &Progress,
        capacity: usize,
    ) {
        self.clear(routing.lanes.len());
        let (mut room, mut first_incarnation) = (capacity, None);
        for pieces in put.pieces.chunk_by(|one, next| one.origin == next.origin) {
            let incarnation = put.id_of(pieces[0].origin).map(|id| id.incarnation);
            if *first_incarnation.get_or_insert(incarnation) != incarnation {
                break;
            }
            let size = count_kept(put.kept, pieces, capacity);
            let Some(left) = room.checked_sub(*size.as_ref().unwrap_or(&0)) else { break };
            (room, put.pieces) = (left, &put.pieces[pieces.len()..]);
            let whole = PieceKey::whole(pieces[0].origin);
            self.origins.push(whole.index);
            if let Err(cause) = size {
                self.dead_letter(whole, put.original.at(pieces[0].origin), cause);
                continue;
            }
            for (number, Piece { outcome, .. }) in pieces.iter().enumerate() {
                let key = |body: &[u8]| if pieces.len() == 1 { whole } else { whole.piece(number, body) };
                match outcome {
                    Outcome::Kept(at) => {
                        let key = key(put.kept.at(*at).body);
                        self.select(routing, key, put, *at, done.of(key));
                    }
                    Outcome::Rejected(rejected) => {
                        let (event, cause) = &**rejected;
                        if !done.is_dead_lettered(key(&event.body)) {
                            self.dead_letter(key(&event.body), event.view(), cause.clone());
                        }
                    }
                    // A failure has taken the whole event above.
                    Outcome::Dropped | Outcome::Failed(_) => self.filtered += 1,
                }
            }
        }
        for lane in self.by_lane.iter_mut().filter(|lane| lane.chosen.len() < put.kept.len()) {
            lane.chosen.iter().for_each(|at| lane.copy.push(put.kept.at(*at)));
        }
    }

    pub(super) fn events_for<'a>(&'a self, lane: usize, kept: &'a Batch) -> &'a Batch {
        let LaneEvents { chosen, copy, .. } = &self.by_lane[lane];
        if chosen.len() < kept.len() { copy } else { kept }
    }

    /// For each of the lane's events, the place in the put of the one that it was made from.
    pub(super) fn origins_for(&self, lane: usize) -> &[usize] {
        &self.by_lane[lane].origins
    }

    fn clear(&mut self, lanes: usize) {
        self.by_lane.resize_with(lanes, LaneEvents::default);
        for lane in &mut self.by_lane {
            lane.chosen.clear();
            lane.origins.clear();
            lane.copy.clear();
        }
        self.origins.clear();
        self.dead.clear();
        self.routes.clear();
        self.causes.clear();
        (self.filtered, self.unrouted) = (0, 0);
    }

    fn select(
        &mut self,
        routing: &Routing,
        key: PieceKey,
        put: &Intercepted<'_>,
        at: usize,
        reached: Destinations,
    ) {
        let (event, mut route) = (put.kept.at(at), Destinations::NONE);
        let mut send_to = |lane: usize| {
            if !reached.overlaps(Destinations::lane(lane)) {
                self.by_lane[lane].chosen.push(at);
                self.by_lane[lane].origins.push(key.index);
                route.add(Destinations::lane(lane));
            }
        };
        match &routing.selector {
            _ if reached.overlaps(Destinations::DEAD_LETTERS) => {}
            Selector::All => (0..routing.lanes.len()).for_each(send_to),
            Selector::ByHeader { header, routes, default, unmatched } => {
                match &event.headers.get(header).and_then(|value| routes.get(value)).unwrap_or(default)[..] {
                    [] if *unmatched == Unmatched::Drop => self.unrouted += 1,
                    [] => self.dead_letter(key, event, Cause::NoRoute),
                    lanes => lanes.iter().copied().for_each(send_to),
                }
            }
            Selector::One { .. } if reached.overlaps(Destinations::LANES) => {}
            Selector::One { order, turn } => {
                // An id decides, so that a retry meets the channel that knows it.
                let number = match (order, put.id_of(key.index)) {
                    (Order::RoundRobin, Some(id)) => id.sequence as usize,
                    (Order::Random, Some(id)) => crc32fast::hash(&id.sequence.to_le_bytes()) as usize,
                    (Order::RoundRobin, None) => turn.fetch_add(1, Relaxed),
                    (Order::Random, None) => fastrand::usize(..),
                };
                send_to(number % routing.lanes.len());
            }
        }
        self.routes.push((key, route));
    }

    fn dead_letter(&mut self, key: PieceKey, event: EventRef<'_>, cause: Cause) {
        self.dead.push(event);
        self.causes.push((key, cause));
    }
}

/// How many of one event's pieces flow on, or why none may.
fn count_kept(kept: &Batch, pieces: &[Piece], capacity: usize) -> Result<usize, Cause> {
    let mut count = 0;
    for Piece { outcome, .. } in pieces {
        match outcome {
            Outcome::Kept(at) => check_event_size(kept.at(*at)).map(|()| count += 1)?,
            Outcome::Failed(cause) => return Err(Cause::clone(cause)),
            Outcome::Dropped | Outcome::Rejected(_) => {}
        }
    }
    Limit::check("events made from one", count as u64, capacity as u64, "raise `transactionCapacity`")?;
    Ok(count)
}
