//! Applies the selector to one transaction's worth of intercepted events.

use std::sync::atomic::Ordering::Relaxed;

use super::Routing;
use super::interceptors::{Cause, Outcome, Piece};
use super::retries::{Destinations, PieceKey, Progress};
use super::routing::{Order, ROUTE_HEADER, Selector, Unmatched};
use super::sender_ids::SenderIds;
use crate::api::{EventId, Limit, check_event_size};
use crate::event::{Batch, EventRef, HeaderBuf};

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
    headers: HeaderBuf,
}

#[derive(Default)]
struct LaneEvents {
    /// Their places among the kept events.
    chosen: Vec<usize>,
    /// The places in the put of the events that they were made from.
    origins: Vec<usize>,
    /// Unused if the lane gets all of those as they are.
    copy: Batch,
    is_copied: bool,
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
        for pieces in put.pieces.chunk_by(|one, next| one.origin == next.origin && one.joint.is_none()) {
            // So no channel learns an event's id before all the joint pieces have committed.
            let id = put.id_of(pieces[0].origin).filter(|_| pieces[0].joint.is_none());
            let incarnation = id.map(|id| id.incarnation);
            if *first_incarnation.get_or_insert(incarnation) != incarnation {
                break;
            }
            let size = count_kept(put.kept, pieces, capacity);
            let Some(left) = room.checked_sub(*size.as_ref().unwrap_or(&0)) else { break };
            (room, put.pieces) = (left, &put.pieces[pieces.len()..]);
            let whole = PieceKey::whole(pieces[0].origin);
            if pieces[0].joint.is_none() {
                self.origins.push(whole.index);
                if let Err(cause) = size {
                    let letter = routing.interceptors.masked(put.original.at(pieces[0].origin), &cause);
                    self.dead_letter(whole, letter.view(), cause);
                    continue;
                }
            }
            for (number, Piece { outcome, joint, .. }) in pieces.iter().enumerate() {
                let key = |body: &[u8]| match joint {
                    Some(number) => whole.joint_piece(*number, body),
                    None if pieces.len() == 1 => whole,
                    None => whole.piece(number, body),
                };
                match outcome {
                    Outcome::Kept(at) => {
                        let (event, key) = (put.kept.at(*at), key(put.kept.at(*at).body));
                        match &size {
                            Ok(_) => self.select(routing, key, (event, id), *at, done.of(key)),
                            Err(_) if done.is_dead_lettered(key) => {}
                            Err(cause) => self.dead_letter(key, event, cause.clone()),
                        }
                    }
                    Outcome::Rejected(rejected) => {
                        let (event, cause) = &**rejected;
                        if !done.is_dead_lettered(key(&event.body)) {
                            let letter = routing.interceptors.masked(event.view(), cause);
                            self.dead_letter(key(&event.body), letter.view(), cause.clone());
                        }
                    }
                    // A failure has taken the whole event above.
                    Outcome::Dropped | Outcome::Failed(_) => self.filtered += 1,
                    Outcome::Absorbed => {}
                }
            }
        }
        let has_routes = matches!(routing.selector, Selector::Plugin);
        for lane in &mut self.by_lane {
            lane.is_copied = has_routes || lane.chosen.len() < put.kept.len();
            for event in lane.chosen.iter().filter(|_| lane.is_copied).map(|at| put.kept.at(*at)) {
                if has_routes {
                    push_without_route(&mut lane.copy, event, &mut self.headers)
                } else {
                    lane.copy.push(event)
                }
            }
        }
    }

    pub(super) fn events_for<'a>(&'a self, lane: usize, kept: &'a Batch) -> &'a Batch {
        let LaneEvents { is_copied, copy, .. } = &self.by_lane[lane];
        if *is_copied { copy } else { kept }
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
        (event, id): (EventRef<'_>, Option<EventId>),
        at: usize,
        reached: Destinations,
    ) {
        let mut route = Destinations::NONE;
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
            Selector::ByHeader { header, routes, default } => {
                match &event.headers.get(header).and_then(|value| routes.get(value)).unwrap_or(default)[..] {
                    [] => self.leave_unrouted(routing, key, event),
                    lanes => lanes.iter().copied().for_each(send_to),
                }
            }
            Selector::Plugin => {
                let letters = event.headers.get(ROUTE_HEADER).unwrap_or_default().bytes();
                let lanes =
                    letters.zip((0..routing.lanes.len()).step_by(2)).filter(|(letter, _)| *letter != b'-');
                if lanes.map(|(letter, required)| send_to(required + usize::from(letter == b'o'))).count()
                    == 0
                {
                    self.leave_unrouted(routing, key, event);
                }
            }
            Selector::One { .. } if reached.overlaps(Destinations::LANES) => {}
            Selector::One { order, turn } => {
                // An id decides, so that a retry meets the channel that knows it.
                let number = match (order, id) {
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

    fn leave_unrouted(&mut self, routing: &Routing, key: PieceKey, event: EventRef<'_>) {
        match routing.unmatched {
            Unmatched::Drop => self.unrouted += 1,
            Unmatched::DeadLetter => self.dead_letter(key, event, Cause::NoRoute),
        }
    }

    fn dead_letter(&mut self, key: PieceKey, event: EventRef<'_>, cause: Cause) {
        push_without_route(&mut self.dead, event, &mut self.headers);
        self.causes.push((key, cause));
    }
}

fn push_without_route(batch: &mut Batch, event: EventRef<'_>, headers: &mut HeaderBuf) {
    headers.assign(event.headers);
    headers.remove(ROUTE_HEADER);
    batch.push(EventRef { headers: headers.view(), ..event });
}

/// How many of one event's pieces flow on, or why none may.
fn count_kept(kept: &Batch, pieces: &[Piece], capacity: usize) -> Result<usize, Cause> {
    let mut count = 0;
    for Piece { outcome, .. } in pieces {
        match outcome {
            Outcome::Kept(at) => check_event_size(kept.at(*at)).map(|()| count += 1)?,
            Outcome::Failed(cause) => return Err(Cause::clone(cause)),
            Outcome::Dropped | Outcome::Absorbed | Outcome::Rejected(_) => {}
        }
    }
    Limit::check("events made from one", count as u64, capacity as u64, "raise `transactionCapacity`")?;
    Ok(count)
}
