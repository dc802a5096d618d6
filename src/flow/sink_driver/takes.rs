//! Gathering the takes of one step.

use std::collections::VecDeque;
use std::time::Duration;

use super::unkept::Unkept;
use crate::api::{Channel, ChannelError, CursorUpdate, Sink, Take};
use crate::event::EventRef;

/// About the most that one step makes durable at once.
const STEP_BYTES: usize = 2 << 20;
/// Bound a step of empty events, or of very small takes.
pub(super) const STEP_EVENTS: usize = 65_536;
const STEP_TAKES: usize = 1024;
/// The most that a step passes over. It holds those events in memory, so that it is not given them again.
const POSTPONED_BYTES: usize = 32 << 20;
const POSTPONED_EVENTS: usize = 250_000;

/// A take whose events are for the sink, with what the sink said of them.
pub(super) struct Written<'a> {
    pub take: Box<dyn Take + 'a>,
    pub cursors: Vec<CursorUpdate>,
    pub rejected: Vec<(usize, String)>,
    /// Whether it has as many events as the sink allowed.
    pub is_complete: bool,
}

enum Held<'a> {
    ToWrite(Written<'a>),
    Postponed { _take: Box<dyn Take + 'a> },
    Committed,
}

/// The open takes of a step, oldest first.
#[derive(Default)]
pub(super) struct Takes<'a> {
    held: Vec<Held<'a>>,
    /// The number of events to write.
    pub events: usize,
    /// The number of events that are passed over.
    pub postponed: usize,
    /// Whether any of those waits for the dead letters.
    pub has_unkept: bool,
    /// The sink's reason for the first that it postponed.
    pub reason: Option<String>,
}

impl<'a> Takes<'a> {
    /// Takes what is ready, waiting up to `timeout` for the first event, until `most_events` are to be written.
    pub fn gather(
        channel: &'a dyn Channel,
        sink: &mut dyn Sink,
        unkept: &Unkept,
        most_events: usize,
        mut timeout: Duration,
    ) -> Result<Self, ChannelError> {
        let most_takes = if sink.batching().joins_takes { STEP_TAKES } else { 1 };
        let (mut this, mut takes, mut bytes, mut postponed_bytes) = (Self::default(), 0, 0, 0);
        // A take commits whole. So one with both kinds of event is rolled back, and taken again in these runs.
        let mut runs = VecDeque::new();
        while bytes < STEP_BYTES
            && this.events < most_events
            && (takes < most_takes || !runs.is_empty())
            && postponed_bytes < POSTPONED_BYTES
            && this.postponed < POSTPONED_EVENTS
        {
            let batch_size =
                sink.take_limit().unwrap_or(STEP_EVENTS).min(channel.transaction_capacity()).max(1);
            let wanted = runs.pop_front().unwrap_or(most_events - this.events).min(batch_size);
            let mut take = channel.start_take();
            let count = take.fill(wanted, STEP_BYTES - bytes, std::mem::take(&mut timeout))?;
            if count == 0 {
                break;
            }
            let waits = this.ask(sink, unkept, &*take);
            if !waits.contains(&true) {
                (this.events, takes, bytes) = (this.events + count, takes + 1, bytes + take.events().size());
                let is_complete = count == batch_size;
                this.held.push(Held::ToWrite(Written {
                    take,
                    cursors: vec![],
                    rejected: vec![],
                    is_complete,
                }));
            } else if !waits.contains(&false) {
                this.postponed += count;
                postponed_bytes += take.events().size();
                this.held.push(Held::Postponed { _take: take });
            } else {
                runs = waits.chunk_by(|one, next| one == next).map(<[bool]>::len).collect();
            }
        }
        Ok(this)
    }

    /// Says for each event whether it is passed over.
    fn ask(&mut self, sink: &mut dyn Sink, unkept: &Unkept, take: &dyn Take) -> Vec<bool> {
        let mut note = |reason: &str| _ = self.reason.get_or_insert_with(|| reason.to_owned());
        let waits = |event| {
            let is_unkept = unkept.contains(event);
            self.has_unkept |= is_unkept;
            is_unkept || sink.postpones(event).map(&mut note).is_some()
        };
        take.events().iter().map(waits).collect()
    }

    pub fn written(&self) -> impl Iterator<Item = &Written<'a>> + Clone {
        self.held
            .iter()
            .filter_map(|held| if let Held::ToWrite(written) = held { Some(written) } else { None })
    }

    pub fn written_mut(&mut self) -> impl Iterator<Item = &mut Written<'a>> {
        self.held
            .iter_mut()
            .filter_map(|held| if let Held::ToWrite(written) = held { Some(written) } else { None })
    }

    /// The events that the sink has rejected, each with its reason.
    pub fn rejected(&self) -> impl Iterator<Item = (EventRef<'_>, &str)> + Clone {
        self.written().flat_map(|Written { take, rejected, .. }| {
            rejected.iter().filter_map(|(index, reason)| Some((take.events().get(*index)?, reason.as_str())))
        })
    }

    /// Commits the written takes in order.
    pub fn commit(&mut self, channel: &dyn Channel, owner: &str) -> Result<(), ChannelError> {
        let mut last = None;
        let started =
            self.held.iter_mut().try_for_each(|held| match std::mem::replace(held, Held::Committed) {
                Held::ToWrite(Written { take, cursors, .. }) => {
                    take.start_commit(owner, &cursors).map(|ticket| last = Some(ticket))
                }
                other => {
                    *held = other;
                    Ok(())
                }
            });
        // Also after a failure: the sink must not read its cursors while commits are under way.
        last.map_or(Ok(()), |ticket| channel.wait(ticket)).and(started)
    }
}

/// Rolls back the newest take first, so that the events return in their order.
impl Drop for Takes<'_> {
    fn drop(&mut self) {
        while self.held.pop().is_some() {}
    }
}
