//! Sink groups: which sink gets the next batch. A sink in no group is a group of one.

mod member;
mod turns;

use std::cmp::Reverse;
use std::sync::Arc;

pub(crate) use self::member::Member;
use self::turns::Turns;
use super::routing::Order;
use super::runner::{Runner, StartError};
use crate::backoff::Backoff;
use crate::config::{Choice, ConfigError, Context, Millis};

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

impl Choice for Kind {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("default", Self::Single),
        ("failover", Self::Failover),
        ("load_balance", Self::Balance),
        ("org.apache.flume.sink.DefaultSinkProcessor", Self::Single),
        ("org.apache.flume.sink.FailoverSinkProcessor", Self::Failover),
        ("org.apache.flume.sink.LoadBalancingSinkProcessor", Self::Balance),
    ];
}

pub(crate) struct Group {
    /// For failover, in order of priority.
    pub(crate) members: Vec<Member>,
    /// `None` uses the first member that is not resting.
    balance: Option<Order>,
}

impl Group {
    pub(crate) fn single(member: Member) -> Self {
        Self { members: vec![member], balance: None }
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
                let is_stranger = |name: &&String| !members.iter().any(|member| member.name == **name);
                for name in priorities.0.keys().filter(is_stranger) {
                    let key = format!("processor.priority.{name}");
                    group.warn(&key, format!("`{name}` is not in this group"));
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
        Ok(Self { members, balance })
    }

    /// Gives each sink a thread, so that one that hangs holds up no other.
    pub(crate) fn spawn(self, may_fail: bool) -> Result<Vec<Runner>, StartError> {
        let turns = Arc::new(Turns::new(self.members.len(), self.balance));
        let spawn = |(place, member): (usize, Member)| {
            let turns = Arc::clone(&turns);
            Runner::spawn(Arc::clone(&member.control), may_fail, move || member.run(&turns, place))
        };
        self.members.into_iter().enumerate().map(spawn).collect()
    }
}
