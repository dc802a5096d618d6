//! `replay`: queues delivered events again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::delivered::Place;
use super::remove::sample;
use super::tally::Progress;
use super::{Error, Filter, Finding, Inspector, Tally};
use crate::api::CursorUpdate;
use crate::channel::file::view::View;
use crate::channel::file::{FileChannel, Importer, Options, offline};
use crate::event::Event;
use crate::fs::At;

const OWNER: &str = "replay";
const KEY: &str = "stopped";
/// Two times that lie as far back from their runs, give or take this, were typed alike, such as `26h`.
const SAME_AGE: Duration = Duration::from_secs(10);
/// The most runs whose copies a bookmark remembers.
const MOST_RUNS: usize = 1000;
/// About what the log adds to an event, without and with encryption.
const FRAME_BYTES: u64 = 12;
const ENCRYPTED_FRAME_BYTES: u64 = 52;
/// The most that the reserve and the unused ends of segments are expected to take.
const MOST_SLACK_BYTES: u64 = 32 << 20;

/// What a replay would do, or did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// The events that it queues.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
    /// The old numbers of the first and the last.
    pub bounds: Option<(u64, u64)>,
    /// The events that an earlier, unfinished replay with the same filter had queued.
    pub skipped_events: u64,
    /// The events that it had yet to queue, and that are no longer retained.
    pub expired_events: u64,
    /// An estimate of the disk space that the replay needs.
    pub needed_bytes: u64,
    /// The free space under the data directories, before the replay.
    pub free_bytes: u64,
    /// Whether that is enough. If not, the replay is refused.
    pub fits: bool,
    /// The old number of the last event that an unfinished replay with another filter queued.
    pub other_stopped_at: Option<u64>,
    /// The events in the queue afterwards.
    pub queued_events: u64,
    /// The damage that it read past.
    pub findings: Vec<Finding>,
    /// The first few, with their bodies cut short.
    #[serde(skip)]
    pub sample: Vec<(u64, Event)>,
}

/// How far a replay has got. It commits with the events.
#[derive(Clone, Serialize, Deserialize)]
struct Bookmark {
    /// The digest of the filter without its times.
    filter: String,
    /// The filter's `since` and `until` in the first run, and when that began.
    times: [Option<SystemTime>; 2],
    began: SystemTime,
    events: u64,
    last: Option<Place>,
    /// Later segments hold the copies, which an agent may deliver before the replay goes on.
    last_segment: u64,
    /// The numbers of the copies, also of other unfinished replays. Not even another filter chooses them.
    copies: Vec<Range<u64>>,
    /// What `events` would come to if none expired, and the last event that this counts.
    planned_events: u64,
    planned_last: Option<Place>,
}

impl Bookmark {
    fn new(log: &View, filter: &Filter, began: SystemTime) -> Self {
        let digest = Md5::digest(format!("{:?}", Filter { since: None, until: None, ..filter.clone() }));
        Self {
            filter: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            times: [filter.since, filter.until],
            began,
            events: 0,
            last: None,
            last_segment: log.used_segments().last().map_or(0, |file| file.number),
            copies: Vec::new(),
            planned_events: 0,
            planned_last: None,
        }
    }

    fn is_same_replay(&self, other: &Self) -> bool {
        let age = |of: &Self, time: Option<SystemTime>| of.began.duration_since(time?).ok();
        let is_same = |(ours, theirs)| {
            let ages = age(self, ours).zip(age(other, theirs));
            ours == theirs || ages.is_some_and(|(ours, theirs)| ours.abs_diff(theirs) <= SAME_AGE)
        };
        self.filter == other.filter && self.times.into_iter().zip(other.times).all(is_same)
    }

    /// The filter with the times that it meant in the first run.
    fn pin(&self, filter: &Filter) -> Filter {
        Filter { since: self.times[0], until: self.times[1], ..filter.clone() }
    }

    fn lacks(&self, place: Place) -> bool {
        self.last < Some(place)
            && place.0 <= self.last_segment
            && !self.copies.iter().any(|copies| copies.contains(&place.1))
    }
}

impl Inspector {
    /// Works out what [`replay`](Self::replay) would do.
    pub fn plan_replay(&self, filter: &Filter) -> Result<Replayed, Error> {
        let began = self.options.fs.now();
        Ok(self.survey(&self.log()?, filter, began)?.0)
    }

    /// Puts the delivered events that are retained at the end of the queue, as new events and whatever its capacity.
    /// If it is cut off, the same call goes on from there. No retained event expires while it runs,
    /// so it refuses if the free space is not enough.
    pub fn replay(&self, filter: &Filter, tally: &Tally) -> Result<Replayed, Error> {
        tally.set(Progress::Replay { events: 0, last: None });
        let (began, log) = (self.options.fs.now(), self.log()?);
        offline::check_unused(&log)?;
        // All is read once first, so that a missing key changes nothing.
        let (plan, bookmark, options) = self.survey(&log, filter, began)?;
        if !plan.fits {
            return Err(Error::NoRoomToReplay {
                needed_bytes: plan.needed_bytes,
                free_bytes: plan.free_bytes,
            });
        }
        if plan.events + plan.skipped_events == 0 {
            return Ok(plan);
        }
        tally.set(Progress::Replay { events: bookmark.events, last: bookmark.last.map(|it| it.1) });
        let channel = FileChannel::open_with(offline::holding(options, bookmark.last_segment))?;
        let queued = self.queue_again(&channel, filter, bookmark, tally).and_then(|outcome| {
            let queued_events = channel.len();
            channel.close()?;
            Ok((outcome, queued_events))
        });
        match queued {
            Ok(((events, findings), queued_events)) => {
                Ok(Replayed { events, findings, queued_events, ..plan })
            }
            Err(cause) => {
                Err(Error::ReplayStopped { cause: Box::new(cause), progress: tally.hold(|text| text) })
            }
        }
    }

    fn survey(
        &self,
        log: &View,
        filter: &Filter,
        began: SystemTime,
    ) -> Result<(Replayed, Bookmark, Options), Error> {
        if !log.state().retention.is_on() {
            return Err(Error::NoRetention(self.options.data_dirs[0].clone()));
        }
        let (options, mut plan) = (self.options_for(log)?, Replayed::default());
        let mut bookmark = Bookmark::new(log, filter, began);
        if let Some(cursor) = log.state().cursors.of(OWNER).first() {
            match cursor.value.json::<Bookmark>().ok_or_else(|| Error::Cursor(cursor.key.clone()))? {
                earlier if earlier.is_same_replay(&bookmark) => bookmark = earlier,
                other => {
                    plan.other_stopped_at = other.last.map(|(_, seq)| seq);
                    bookmark.copies = other.copies;
                }
            }
        }
        let (mut still_planned, mut last) = (0, None);
        let findings = self.each_delivered(
            log,
            &bookmark.pin(filter),
            |place| bookmark.lacks(place),
            |place @ (_, seq), event| {
                still_planned += u64::from(Some(place) <= bookmark.planned_last);
                last = Some(place);
                (plan.events, plan.bytes) = (plan.events + 1, plan.bytes + event.size() as u64);
                plan.bounds = Some((plan.bounds.map_or(seq, |(first, _)| first), seq));
                sample(&mut plan.sample, seq, event);
                Ok(())
            },
        )?;
        plan.expired_events =
            bookmark.planned_events.saturating_sub(bookmark.events.saturating_add(still_planned));
        bookmark.planned_events = bookmark.events.saturating_add(plan.expired_events + plan.events);
        bookmark.planned_last = last;
        (plan.needed_bytes, plan.free_bytes) = (needed_bytes(&plan, &options), free_bytes(&options)?);
        plan.fits = plan.needed_bytes <= plan.free_bytes;
        let queued_events = log.state().live.events() + plan.events;
        Ok((Replayed { findings, queued_events, skipped_events: bookmark.events, ..plan }, bookmark, options))
    }

    fn queue_again(
        &self,
        channel: &FileChannel,
        filter: &Filter,
        start: Bookmark,
        tally: &Tally,
    ) -> Result<(u64, Vec<Finding>), Error> {
        let log = View::read_locked(&self.options, self.mode)?;
        let (mut importer, mut now) = (Importer::new(channel, OWNER), start.clone());
        let (run, first_copy) = (now.copies.len().min(MOST_RUNS - 1), log.state().next_seq);
        now.copies.drain(..now.copies.len() - run);
        now.copies.push(first_copy..first_copy);
        let progress =
            |now: &Bookmark| Progress::Replay { events: now.events, last: now.last.map(|it| it.1) };
        let findings = self.each_delivered(
            &log,
            &start.pin(filter),
            |place| start.lacks(place),
            |place, event| {
                (now.events, now.last) = (now.events + 1, Some(place));
                now.copies[run].end += 1;
                if importer.push(event) {
                    tally.commit(&mut importer, &[CursorUpdate::json(KEY, &now)], progress(&now))?;
                }
                Ok(())
            },
        )?;
        tally.commit(&mut importer, &[CursorUpdate::delete(KEY)], progress(&now))?;
        Ok((importer.committed, findings))
    }
}

/// The records, their parity, and what the channel keeps unused.
fn needed_bytes(plan: &Replayed, options: &Options) -> u64 {
    let frame_bytes = if options.keys.active().is_some() { ENCRYPTED_FRAME_BYTES } else { FRAME_BYTES };
    let records = plan.bytes + plan.events * frame_bytes;
    records + records / 16 + (records / 3).min(MOST_SLACK_BYTES)
}

/// A disk with several data directories counts once.
fn free_bytes(options: &Options) -> Result<u64, Error> {
    let mut disks = BTreeMap::new();
    for dir in &options.data_dirs {
        // A directory that was just added to the configuration does not exist yet.
        let mut dir = &*std::path::absolute(dir).at("examine", dir)?;
        while let Some(parent) = dir.parent()
            && !options.fs.exists(dir).at("examine", dir)?
        {
            dir = parent;
        }
        let device = options.fs.metadata(dir).at("examine", dir)?.id.device;
        disks.insert(device, options.fs.available_space(dir).at("measure", dir)?);
    }
    Ok(disks.into_values().fold(0, u64::saturating_add))
}
