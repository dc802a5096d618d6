//! Sink groups: which sink gets the next batch. A sink in no group is a group of one.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::SinkDriver;
use super::backoff::Backoff;
use super::health::Health;
use super::routing::Order;
use super::runner::{Orders, Phase, Runner, StartError, TICK};
use crate::api::{ComponentError, Waker};
use crate::config::{ConfigError, Context, Millis, Value, choose};

/// The longest that a failed sink rests while the agent waits for it to drain a channel.
const HURRIED_PAUSE: Duration = Duration::from_millis(500);

crate::settings! {
    pub(crate) struct ProcessorSettings {
        /// `default` runs one sink, `failover` uses the working sink of highest priority,
        /// and `load_balance` spreads batches over the working sinks.
        "processor.type" kind: Kind = "default";
    }
}

crate::settings! {
    pub(crate) struct FailoverSettings {
        /// Failover: a sink's priority; the highest is used first. Unset, sinks rank in the order listed.
        "processor.priority.*" priorities: crate::config::Table<i32>;
        /// Failover: the longest rest of a failed sink, in milliseconds. It starts at 2 seconds and doubles.
        "processor.maxpenalty" longest: Millis = "30000";
    }
}

crate::settings! {
    pub(crate) struct BalanceSettings {
        /// Load balancing: `round_robin` or `random`.
        "processor.selector" order: Order = "round_robin";
        /// Load balancing: whether a failed sink's rest starts at 2 seconds and doubles,
        /// in place of its own `backoffSleepIncrement` and `maxBackoffSleep`.
        "processor.backoff" backoff: bool = "false";
        /// Load balancing: the longest such rest, in milliseconds.
        "processor.selector.maxTimeOut" longest: Millis = "30000";
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Single,
    Failover,
    Balance,
}

impl Value for Kind {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix("org.apache.flume.sink.") {
            Some("DefaultSinkProcessor") => Ok(Self::Single),
            Some("FailoverSinkProcessor") => Ok(Self::Failover),
            Some("LoadBalancingSinkProcessor") => Ok(Self::Balance),
            _ => choose(
                text,
                &[("default", Self::Single), ("failover", Self::Failover), ("load_balance", Self::Balance)],
            ),
        }
    }
}

pub(crate) struct Member {
    pub(crate) name: String,
    driver: SinkDriver,
    health: Health,
    backoff: Backoff,
    failures: u32,
    failed_at: Option<Instant>,
}

impl Member {
    pub(crate) fn new(name: &str, driver: SinkDriver, backoff: Backoff, health: Health) -> Self {
        Self { name: name.to_owned(), driver, health, backoff, failures: 0, failed_at: None }
    }

    fn rest_left(&self, phase: Phase) -> Duration {
        let longest = if phase == Phase::Run { Duration::MAX } else { HURRIED_PAUSE };
        let pause = self.backoff.pause(self.failures).min(longest);
        self.failed_at.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed()))
    }

    /// Starts the sink if need be, makes the call, and records how that went.
    fn attempt<T>(
        &mut self,
        orders: &Orders,
        call: impl FnOnce(&mut SinkDriver) -> Result<T, ComponentError>,
    ) -> Option<T> {
        let started = if self.driver.is_started() {
            Ok(())
        } else {
            self.driver.start().map(|()| self.health.started())
        };
        match started.and_then(|()| call(&mut self.driver)) {
            Ok(value) => {
                if self.failed_at.take().is_some() {
                    self.failures = 0;
                    self.health.working();
                }
                Some(value)
            }
            Err(error) => {
                orders.failed(&self.health, error);
                self.failures = self.failures.saturating_add(1);
                self.failed_at = Some(Instant::now());
                None
            }
        }
    }
}

pub(crate) struct Group {
    /// For failover, in order of priority.
    pub(crate) members: Vec<Member>,
    /// `None` uses the first member that is not resting.
    balance: Option<Order>,
    turn: usize,
}

impl Group {
    pub(crate) fn single(member: Member) -> Self {
        Self { members: vec![member], balance: None, turn: 0 }
    }

    pub(crate) fn configure(group: &Context, mut members: Vec<Member>) -> Result<Self, ConfigError> {
        let (balance, penalty) = match ProcessorSettings::read(group)?.kind {
            Kind::Single if members.len() > 1 => {
                return Err(
                    group.error("processor.type", "must be `failover` or `load_balance` for several sinks")
                );
            }
            Kind::Single => (None, None),
            Kind::Failover => {
                let FailoverSettings { priorities, longest } = FailoverSettings::read(group)?;
                for name in
                    priorities.0.keys().filter(|name| !members.iter().any(|member| member.name == **name))
                {
                    group.warn(
                        &format!("processor.priority.{name}"),
                        format!("`{name}` is not in this group"),
                    );
                }
                members.sort_by_key(|member| Reverse(priorities.0.get(&member.name).copied().unwrap_or(-1)));
                (None, Some(longest.0))
            }
            Kind::Balance => {
                let BalanceSettings { order, backoff, longest } = BalanceSettings::read(group)?;
                (Some(order), backoff.then_some(longest.0))
            }
        };
        if let Some(longest) = penalty {
            members.iter_mut().for_each(|member| member.backoff = Backoff::Doubling { longest });
        }
        Ok(Self { members, balance, turn: 0 })
    }

    pub(crate) fn spawn(self, may_fail: bool) -> Result<Runner, StartError> {
        let names: Vec<&str> = self.members.iter().map(|member| member.name.as_str()).collect();
        Runner::spawn(&format!("sink {}", names.join(" ")), Waker::default(), may_fail, |orders| {
            self.run(orders)
        })
    }

    fn run(mut self, mut orders: Orders) {
        for member in &mut self.members {
            member.attempt(&orders, |_| Ok(()));
        }
        orders.first_start_is_over();
        while orders.phase() != Phase::Stop {
            self.step(&orders);
        }
        for member in &mut self.members {
            member.health.stopped(member.driver.stop());
        }
    }

    fn step(&mut self, orders: &Orders) {
        let phase = orders.phase();
        let Some(chosen) = self.choose(phase) else {
            return orders
                .idle(self.members.iter().map(|member| member.rest_left(phase)).min().unwrap_or(TICK));
        };
        if self.members[chosen].attempt(orders, |driver| driver.step(TICK)) != Some(0) {
            self.turn = chosen + 1;
        }
        for (index, member) in self.members.iter_mut().enumerate() {
            // A failed standby gets no batch to prove itself with, so starting must do.
            let standby = self.balance.is_none() && index > chosen && member.rest_left(phase).is_zero();
            if index != chosen && (member.driver.is_started() || standby) {
                member.attempt(orders, SinkDriver::maintain);
            }
        }
    }

    fn choose(&self, phase: Phase) -> Option<usize> {
        let count = self.members.len();
        let ready = |index: &usize| self.members[*index].rest_left(phase).is_zero();
        let Some(order) = self.balance else { return (0..count).find(ready) };
        let mut ready = (0..count).map(|offset| (self.turn + offset) % count).filter(ready);
        // One whose rest is over goes first, or an idle group would never learn that it works again.
        let rested = ready.clone().find(|index| self.members[*index].failed_at.is_some());
        rested.or_else(|| match order {
            Order::RoundRobin => ready.next(),
            Order::Random => fastrand::choice(ready.collect::<Vec<_>>()),
        })
    }
}
