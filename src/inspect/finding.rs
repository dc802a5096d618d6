//! One thing that is wrong with a channel, or once was.

use std::path::Path;

use serde::Serialize;

use super::{Numbers, Time, count};
use crate::channel::file::view::{Flaw, Stray, View};
use crate::channel::file::{Loss, LossCause};

/// A longer list helps nobody, and would grow with the damage.
const MAX_LISTED: usize = 10_000;

/// What kind of thing is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Bytes that had been synced fail their checks.
    Damage,
    /// The disk does not read some blocks.
    Unreadable,
    /// A file is gone, or cut short.
    Missing,
    /// A data directory is gone, as if it were not mounted.
    MissingDirectory,
    /// A checkpoint cannot be used, or disagrees with the log.
    Checkpoint,
    /// The last writes before a crash are incomplete. That is no damage.
    TornTail,
    /// Some blocks are bad, and parity can rebuild them. That costs no event.
    Healable,
    /// A file is off the log's line of descent, and `repair` has not queued its events.
    Stray,
    /// A repair has given up the key of some events.
    LostKey,
}

/// One thing that is wrong with a channel, or once was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub kind: FindingKind,
    /// All of it, in a sentence.
    pub message: String,
    /// The file or directory, if it is known.
    pub file: Option<String>,
    /// The number of the first segment or Flume log affected.
    pub segment: Option<u64>,
    /// Where it starts in that.
    pub offset: Option<u64>,
    /// The events that it keeps from being delivered, as far as their numbers are known.
    pub events: Numbers,
    /// When the channel itself came upon it, if it has.
    pub recorded: Option<Time>,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, file: Option<&Path>, message: impl Into<String>) -> Self {
        let (file, events) = (file.map(|path| path.display().to_string()), Numbers::default());
        Self { kind, message: message.into(), file, segment: None, offset: None, events, recorded: None }
    }

    pub(super) fn at(self, segment: u64, offset: u64) -> Self {
        Self { segment: Some(segment), offset: Some(offset), ..self }
    }

    pub(super) fn of_loss(log: &View, loss: &Loss) -> Self {
        let kind = match loss.cause {
            LossCause::Damage => FindingKind::Damage,
            LossCause::Unreadable => FindingKind::Unreadable,
            LossCause::Missing => FindingKind::Missing,
            LossCause::DiscardedTail => FindingKind::TornTail,
            LossCause::LostKey => FindingKind::LostKey,
        };
        let segment = *loss.segments.start();
        let file = log.saved_tail(loss).or(log.segments().get(&segment));
        let file = file.or_else(|| log.retained().find(|it| it.number == segment)).map(|file| file.path());
        Self {
            events: loss.events.clone().into(),
            recorded: log.state().losses.contains(loss).then_some(Time(loss.time)),
            ..Self::new(kind, file.as_deref(), loss.to_string()).at(segment, loss.offset)
        }
    }

    pub(super) fn of_vanished_dir(log: &View) -> Option<Self> {
        let dir = log.vanished_dir()?;
        let message = format!("{} should hold some of the log, and shows no sign of it", dir.display());
        Some(Self::new(FindingKind::MissingDirectory, Some(dir), message))
    }

    /// `None` if the segment only lacks parity.
    pub(super) fn of_flaw(Flaw { file, bad_blocks, .. }: &Flaw) -> Option<Self> {
        let (first, blocks) = (*bad_blocks.first()?, count(bad_blocks.len() as u64, "bad block"));
        let message =
            format!("segment {} has {blocks} from byte {first} on, which can be healed", file.number);
        Some(Self::new(FindingKind::Healable, Some(&file.path()), message).at(file.number, first))
    }

    /// It has no place, since a stray's numbers are not this log's.
    pub(super) fn of_stray(stray: &Stray, owed_events: Option<u64>) -> Self {
        let path = stray.file.path();
        let part = if stray.offset == 0 { String::new() } else { format!(" from byte {} on", stray.offset) };
        let events =
            owed_events.map(|it| format!(", with {} to queue", count(it, "event"))).unwrap_or_default();
        let message = format!("{} is a stray{part}{events}", path.display());
        Self::new(FindingKind::Stray, Some(&path), message)
    }

    pub(super) fn place(&self) -> (Option<u64>, Option<u64>) {
        (self.segment, self.offset)
    }
}

/// Lists a finding. Once the list is full, the last entry stands for all the rest.
pub(super) fn list(findings: &mut Vec<Finding>, finding: Finding) {
    if findings.len() < MAX_LISTED {
        findings.push(finding);
    } else if let Some(last) = findings.last_mut() {
        last.message = "there is more damage than can be listed; `dump --type gap` shows all of it".into();
    }
}
