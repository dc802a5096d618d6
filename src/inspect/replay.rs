//! `replay`: queues delivered events again.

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

const OWNER: &str = "replay";
const KEY: &str = "stopped";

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
    /// The filter's digest.
    filter: String,
    events: u64,
    last: Option<Place>,
    /// Later segments hold the copies, which an agent may deliver before the replay goes on.
    last_segment: u64,
}

impl Bookmark {
    fn lacks(&self, place: Place) -> bool {
        self.last < Some(place) && place.0 <= self.last_segment
    }
}

impl Inspector {
    /// Works out what [`replay`](Self::replay) would do.
    pub fn plan_replay(&self, filter: &Filter) -> Result<Replayed, Error> {
        Ok(self.survey(&self.log()?, filter)?.0)
    }

    /// Puts the delivered events that are retained at the end of the queue, as new events and whatever its capacity.
    /// If it is cut off, the same call goes on from there. No retained event expires meanwhile.
    pub fn replay(&self, filter: &Filter, tally: &Tally) -> Result<Replayed, Error> {
        tally.set(Progress::Replay { events: 0, last: None });
        let log = self.log()?;
        offline::check_unused(&log)?;
        // All is read once first, so that a missing key changes nothing.
        let (plan, bookmark, options) = self.survey(&log, filter)?;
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

    fn survey(&self, log: &View, filter: &Filter) -> Result<(Replayed, Bookmark, Options), Error> {
        if !log.state().retention.is_on() {
            return Err(Error::NoRetention(self.options.data_dirs[0].clone()));
        }
        let (options, mut plan) = (self.options_for(log)?, Replayed::default());
        let digest = Md5::digest(format!("{filter:?}")).iter().map(|byte| format!("{byte:02x}")).collect();
        let last_segment = log.used_segments().last().map_or(0, |file| file.number);
        let mut bookmark = Bookmark { filter: digest, events: 0, last: None, last_segment };
        if let Some(cursor) = log.state().cursors.of(OWNER).first() {
            match cursor.value.json::<Bookmark>().ok_or_else(|| Error::Cursor(cursor.key.clone()))? {
                earlier if earlier.filter == bookmark.filter => bookmark = earlier,
                other => plan.other_stopped_at = other.last.map(|(_, seq)| seq),
            }
        }
        let findings = self.each_delivered(
            log,
            filter,
            |place| bookmark.lacks(place),
            |(_, seq), event| {
                (plan.events, plan.bytes) = (plan.events + 1, plan.bytes + event.size() as u64);
                plan.bounds = Some((plan.bounds.map_or(seq, |(first, _)| first), seq));
                sample(&mut plan.sample, seq, event);
                Ok(())
            },
        )?;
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
        let progress =
            |now: &Bookmark| Progress::Replay { events: now.events, last: now.last.map(|it| it.1) };
        let findings = self.each_delivered(
            &log,
            filter,
            |place| start.lacks(place),
            |place, event| {
                (now.events, now.last) = (now.events + 1, Some(place));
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
