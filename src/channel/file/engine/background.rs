//! The two threads of a channel. Housekeeping has its own, so that slow work there never holds up a commit.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::shared::Engine;
use super::tickets::Stage;
use crate::api::ChannelError;

/// The log gets a Mark once it has been quiet this long.
const QUIET_BEFORE_MARK: Duration = Duration::from_millis(100);
/// How often free space is measured when nothing else happens, and about how often the oldest event is dated.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// Scrubbing reads one segment this often, which is at most 4 MiB a second.
const SCRUB_PAUSE: Duration = Duration::from_secs(4);
/// It waits this long after an open, unless its interval is shorter.
const FIRST_SCRUB: Duration = Duration::from_secs(60);

pub(crate) fn spawn(engine: &Arc<Engine>, threads: &mut Vec<JoinHandle<()>>) -> std::io::Result<()> {
    type Job = fn(&Engine) -> Result<(), ChannelError>;
    for (name, job) in [("log-flusher", flush as Job), ("log-housekeeper", keep_house)] {
        let engine = Arc::clone(engine);
        threads.push(Builder::new().name(name.into()).spawn(move || {
            // A failure has been logged and has closed the channel, whose users hear of it from their next call.
            if let Err(error) = engine.log.catch(|| job(&engine)) {
                log::debug!("{name} ends: {error}");
            }
        })?);
    }
    Ok(())
}

/// Writes commits that nobody waits for, syncs on the interval, and marks a quiet log.
fn flush(engine: &Engine) -> Result<(), ChannelError> {
    let mut log = engine.log.lock();
    let (mut last_sync, mut last_change) = (Instant::now(), (0, Instant::now()));
    loop {
        log.check_open()?;
        let (last, requested) = (log.tickets.last(), log.flusher.requested);
        if last_change.0 != last {
            last_change = (last, Instant::now());
        }
        let (interval, is_synced) =
            (engine.options.sync_interval, log.tickets.has_reached(last, Stage::Synced));
        let sync_is_due = interval.is_some_and(|interval| last_sync.elapsed() >= interval);
        if sync_is_due && !is_synced {
            engine.log.sync(&mut log)?;
            last_sync = Instant::now();
        } else if !log.tickets.has_reached(requested, Stage::Written) {
            engine.log.wait(&mut log, requested, engine.log.commit_stage)?;
        } else if log.tickets.is_marked(last) {
            log.flusher.is_parked = true;
            engine.log.flusher_needed.wait(&mut log);
        } else if last_change.1.elapsed() >= QUIET_BEFORE_MARK && (interval.is_none() || is_synced) {
            match engine.sync_and_mark(&mut log, false) {
                Err(ChannelError::Full(_)) => last_change.1 = Instant::now(),
                other => other?,
            }
        } else {
            engine.log.flusher_needed.wait_for(&mut log, QUIET_BEFORE_MARK);
        }
    }
}

fn keep_house(engine: &Engine) -> Result<(), ChannelError> {
    let interval = engine.options.checkpoint_interval.max(QUIET_BEFORE_MARK);
    let (mut last_checkpoint, mut last_dating) = (Instant::now(), Instant::now());
    // The next segment to scrub, since when it has waited, and how long it must.
    let scrub_interval = engine.options.scrub_interval;
    let mut scrub = scrub_interval.map(|interval| (0, Instant::now(), interval.min(FIRST_SCRUB)));
    engine.date_oldest_event();
    loop {
        engine.log.housekeeper_needed.wait(HOUSEKEEPING_INTERVAL.min(interval));
        engine.keep_house()?;
        // Not at every roll, which would cost a busy channel many reads.
        if last_dating.elapsed() >= HOUSEKEEPING_INTERVAL / 2 {
            engine.date_oldest_event();
            last_dating = Instant::now();
        }
        if last_checkpoint.elapsed() >= interval {
            engine.expire_producers()?;
            engine.checkpoint_or_warn();
            last_checkpoint = Instant::now();
        }
        if let Some(((next, since, wait), interval)) = scrub.zip(scrub_interval)
            && since.elapsed() >= wait
        {
            scrub = Some(match engine.scrub_from(next)? {
                Some((scrubbed, _)) => (scrubbed + 1, Instant::now(), SCRUB_PAUSE.min(interval)),
                None => (0, Instant::now(), interval),
            });
        }
    }
}
