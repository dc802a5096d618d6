//! Going on without a key: reading what does not need it, and giving it up.
//!
//! A repair that gives up a key first opens the channel without it, which stores the cursors as suspect, and drops
//! those that only that key could read. Then it records the key's queued events as losses. Until the last is recorded
//! the channel still asks for the key, so a repair that is cut off can be run again.

use super::history::{self, RepairHistory};
use super::{Error, Filter, Inspector, Numbers, count, walk};
use crate::api::Channel;
use crate::channel::file::view::{KeyName, LostSpan, Queue, Span, View};
use crate::channel::file::{DecryptError, FileChannel, Loss, LossCause, OpenError, Options};

/// The keys that a repair gives up.
#[derive(Default)]
pub(super) struct LostKeys {
    pub ids: Vec<u32>,
    /// Each key, and the numbers of its intact queued events.
    keys: Vec<(KeyName, Numbers)>,
    /// Where those events are.
    spans: Vec<Span>,
}

impl Inspector {
    /// Has [`repair`](Self::repair) go on without the key of this name, which must not be among those given.
    ///
    /// Its queued events count as lost, and a repair that has the key again puts them back. If it is the channel's
    /// active key, the cursors are lost for good, and the channel gets a key as a new one would.
    #[must_use]
    pub fn giving_up_key(mut self, name: &str) -> Self {
        self.keys_to_give_up.push(name.to_owned());
        self
    }

    /// Refuses, before any event is handed out, unless the keys decrypt the queued events that the filter may choose.
    pub(super) fn check_keys_of_chosen(&self, log: &View, filter: &Filter) -> Result<(), Error> {
        match log.check_keys() {
            Err(OpenError::Decrypt { cause, .. }) if cause != DecryptError::Altered => {
                self.walk(log.queue(), filter, |_| Ok(())).map_err(|error| match error {
                    Error::Open(error) => log.naming_key(error).into(),
                    other => other,
                })
            }
            other => Ok(other?),
        }
    }

    /// The named keys that are still to be given up. It adds them to `history`.
    pub(super) fn find_lost_keys(&self, log: &View, history: &mut RepairHistory) -> Result<LostKeys, Error> {
        let mut lost = LostKeys::default();
        for name in &self.keys_to_give_up {
            let mut named = log.known_keys();
            named.retain(|key| key.name.to_lowercase() == name.to_lowercase());
            if named.is_empty() {
                return Err(Error::UnknownKey(name.clone()));
            }
            named.retain(|key| is_lacking(log, key));
            if named.is_empty() {
                return Err(Error::KeyNotLost(name.clone()));
            }
            for key in named {
                let is_done = history.has_given_up(key.id) && !is_in_use(log, &key);
                if !is_done && !lost.ids.contains(&key.id) {
                    let spans = intact_spans(log.queue(), &log.numbers_under(key.id).collect())?;
                    lost.ids.push(key.id);
                    lost.keys.push((key, walk::numbers(&spans)));
                    lost.spans.extend(spans);
                }
            }
        }
        history.give_up(&lost.ids);
        Ok(lost)
    }
}

impl LostKeys {
    pub fn events(&self) -> u64 {
        self.spans.iter().map(Span::events).sum()
    }

    /// The steps, in words. `options` are those that the channel is to be opened with, if it can be.
    pub fn describe(&self, log: &View, options: Option<&Options>) -> Vec<String> {
        let mut steps = Vec::new();
        for (KeyName { name, .. }, numbers) in &self.keys {
            let twin =
                log.options.keys.named(name).map(|_| " (the given key of that name has another secret)");
            let twin = twin.unwrap_or_default();
            steps.push(match numbers.len() {
                0 => format!("give up the key `{name}`{twin}, which no queued event needs"),
                events => format!(
                    "give up the key `{name}`{twin}, count {} ({numbers}) as lost, and keep their segments as `.damaged` files",
                    count(events, "event")
                ),
            });
        }
        if log.active_key().is_some_and(|key| self.ids.contains(&key.id)) {
            steps
                .push("drop the cursors of the sources and sinks for good, so that events may repeat".into());
            steps.extend(options.map(|options| match options.keys.active() {
                Some(key) => format!("encrypt with the key `{}` from now on", key.name),
                None => "store new events in the clear from now on".into(),
            }));
        }
        steps
    }

    /// Records the keys and their events as lost. `before` is the log as it was planned from.
    pub fn write_off(&self, channel: &FileChannel, before: &View) -> Result<(), Error> {
        if self.ids.is_empty() {
            return Ok(());
        }
        channel.commit_cursors(history::OWNER, &[RepairHistory::read(before)?.give_up(&self.ids)])?;
        for &skipped @ Span { start, end } in &self.spans {
            let loss = Loss {
                time: before.options.fs.now(),
                cause: LossCause::LostKey,
                segments: start.segment..=end.segment,
                offset: start.offset,
                events: start.seq..end.seq,
            };
            channel.record_loss(LostSpan { loss, skipped })?.then_some(()).ok_or(Error::Changed)?;
        }
        Ok(())
    }
}

/// Says which keys the channel lacks. `history` has been through a salvage.
pub(super) fn advise(log: &View, history: &RepairHistory) -> Vec<String> {
    let lacking = log.known_keys().into_iter().filter(|key| is_lacking(log, key) && is_in_use(log, key));
    let mut advice = Vec::from_iter(lacking.map(|KeyName { name, .. }| {
        let keys = &log.options.keys;
        let lack = match keys.named(&name) {
            None if keys.iter().next().is_none() => format!(
                "The channel is encrypted with the key `{name}`. No keys were given here, so none was checked."
            ),
            None => format!("The channel does not open without the key `{name}`, which was not given here."),
            Some(_) => format!(
                "The channel does not open without its key `{name}`. The one that was given has that name, but \
                 another secret."
            ),
        };
        format!(
            "{lack} If the key is lost for good, `channel-inspect repair --give-up-key {name}` shows what it costs \
             to go on without it."
        )
    }));
    advice.extend((!history.locked.is_empty()).then(|| {
        format!(
            "A key that was given up encrypts {}. Keep the `.damaged` and `.stray` files if you may find it: \
             `channel-inspect repair` with that key puts them back.",
            count(history.locked.len(), "lost event")
        )
    }));
    advice
}

fn is_lacking(log: &View, key: &KeyName) -> bool {
    log.options.keys.with_id(key.id).is_none()
}

fn is_in_use(log: &View, key: &KeyName) -> bool {
    log.keys_in_use().any(|it| it.id == key.id)
}

/// The runs of intact queued events that have these numbers. Damage is left to be recorded as such.
fn intact_spans(mut queue: Queue, numbers: &Numbers) -> Result<Vec<Span>, Error> {
    let mut spans = Vec::<Span>::new();
    for mut rest in std::mem::take(&mut queue.spans) {
        while rest.events() > 0 && numbers.overlaps(rest.start.seq..rest.end.seq) {
            let start = rest.start;
            if let Some(lost) = queue.skip_first(&mut rest)? {
                rest.start = lost.skipped.end;
            } else if numbers.contains(start.seq) {
                match spans.last_mut() {
                    Some(last) if last.end == start => last.end = rest.start,
                    _ => spans.push(Span { start, end: rest.start }),
                }
            }
        }
    }
    Ok(spans)
}
