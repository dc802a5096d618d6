//! Which sink of a group gets the next batch.
//!
//! One sink has the turn at a time, which keeps the events in order. A sink that hangs loses it, and
//! the others go on while it keeps the batches that it took. A sink whose batch lingers keeps the turn, until
//! one that has failed is ready to try again.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::flow::routing::Order;

/// How long a turn may last under failover. It is above the sinks' default timeouts, so that events do not
/// go to the standby while the first choice is merely slow.
const FAILOVER_TURN: Duration = Duration::from_secs(30);
const BALANCED_TURN: Duration = Duration::from_secs(2);
/// The turn of a sink whose last attempt failed.
const TRIAL_TURN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Working,
    /// It has rested after a failure, and has yet to show that it works.
    OnTrial,
    /// It is resting, stuck or stopped.
    Away,
}

pub(super) struct Turns {
    /// `None` gives every turn to the first sink that is not away.
    balance: Option<Order>,
    state: Mutex<State>,
    passed: Condvar,
}

struct State {
    standings: Vec<Standing>,
    /// Whose turn it is, and when it lapses.
    turn: Option<(usize, Instant)>,
    next_in_round: usize,
}

impl Turns {
    pub(super) fn new(sinks: usize, balance: Option<Order>) -> Self {
        let state = State { standings: vec![Standing::Working; sinks], turn: None, next_in_round: 0 };
        Self { balance, state: Mutex::new(state), passed: Condvar::new() }
    }

    /// Waits up to `timeout` for the sink's turn, and says whether it came.
    pub(super) fn wait(&self, sink: usize, standing: Standing, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        let mut state = self.state.lock();
        state.standings[sink] = standing;
        loop {
            if let Some((stuck, _)) = state.turn.take_if(|(of, lapse)| *of != sink && Instant::now() > *lapse)
            {
                state.standings[stuck] = Standing::Away;
            }
            self.assign(&mut state);
            if state.turn.is_some_and(|(of, _)| of == sink) {
                return true;
            }
            if self.passed.wait_until(&mut state, deadline).timed_out() {
                return false;
            }
        }
    }

    /// Ends the sink's turn, if it has it. An idle turn does not count in the round.
    pub(super) fn end(&self, sink: usize, standing: Standing, was_idle: bool) {
        let mut state = self.state.lock();
        state.standings[sink] = standing;
        if state.turn.take_if(|(of, _)| *of == sink).is_some() && !was_idle {
            state.next_in_round = sink + 1;
        }
        self.assign(&mut state);
    }

    /// Starts the sink's turn afresh, if it has it.
    pub(super) fn renew(&self, sink: usize) {
        if let Some((_, lapse)) = self.state.lock().turn.as_mut().filter(|(of, _)| *of == sink) {
            *lapse = Instant::now() + self.turn_length(Standing::Working);
        }
    }

    /// Whether failover prefers another sink, so that this one gets no batch to prove itself with.
    pub(super) fn is_standby(&self, sink: usize) -> bool {
        self.balance.is_none() && self.state.lock().standings[..sink].contains(&Standing::Working)
    }

    /// Whether the next turn is for a sink on trial, which counts as failing until it has had it.
    pub(super) fn is_trial_next(&self) -> bool {
        let state = self.state.lock();
        self.choose(&state).is_some_and(|sink| state.standings[sink] == Standing::OnTrial)
    }

    fn assign(&self, state: &mut State) {
        if state.turn.is_none()
            && let Some(sink) = self.choose(state)
        {
            state.turn = Some((sink, Instant::now() + self.turn_length(state.standings[sink])));
            if state.standings.len() > 1 {
                self.passed.notify_all();
            }
        }
    }

    fn turn_length(&self, standing: Standing) -> Duration {
        match (standing, self.balance) {
            (Standing::OnTrial, _) => TRIAL_TURN,
            (_, Some(_)) => BALANCED_TURN,
            (_, None) => FAILOVER_TURN,
        }
    }

    fn choose(&self, State { standings, next_in_round, .. }: &State) -> Option<usize> {
        let count = standings.len();
        let is_here = |sink: &usize| standings[*sink] != Standing::Away;
        let Some(order) = self.balance else { return (0..count).find(is_here) };
        let mut here = (0..count).map(|offset| (next_in_round + offset) % count).filter(is_here);
        // One on trial goes first, or an idle group would never learn that it works again.
        here.clone().find(|sink| standings[*sink] == Standing::OnTrial).or_else(|| match order {
            Order::RoundRobin => here.next(),
            Order::Random => fastrand::choice(here.collect::<Vec<_>>()),
        })
    }
}
