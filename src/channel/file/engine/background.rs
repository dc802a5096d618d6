//! The two threads of a channel. Housekeeping has its own, so that slow work there never holds up a commit.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::shared::Engine;
use crate::api::ChannelError;

/// The log gets a Mark once it has been quiet this long.
const QUIET_BEFORE_MARK: Duration = Duration::from_millis(100);
/// How often free space is measured when nothing else happens.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn spawn(engine: &Arc<Engine>, threads: &mut Vec<JoinHandle<()>>) -> std::io::Result<()> {
    type Job = fn(&Engine) -> Result<(), ChannelError>;
    for (name, job) in [("log-flusher", flush as Job), ("log-housekeeper", keep_house)] {
        let engine = Arc::clone(engine);
        threads.push(Builder::new().name(name.into()).spawn(move || {
            // A failure has been logged and has closed the channel, whose users hear of it from their next call.
            if let Err(error) = engine.catch(|| job(&engine)) {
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
        if last_change.0 != log.appended {
            last_change = (log.appended, Instant::now());
        }
        let interval = engine.options.sync_interval;
        let sync_is_due = interval.is_some_and(|interval| last_sync.elapsed() >= interval);
        if sync_is_due && log.synced < log.appended {
            engine.sync(&mut log)?;
            last_sync = Instant::now();
        } else if log.written < log.requested {
            let ticket = log.requested;
            engine.wait(&mut log, ticket, engine.commit_stage())?;
        } else if log.settled >= log.appended {
            log.flusher_parked = true;
            engine.flusher_needed.wait(&mut log);
        } else if last_change.1.elapsed() >= QUIET_BEFORE_MARK
            && (interval.is_none() || log.synced == log.appended)
        {
            match engine.settle(&mut log, false) {
                Err(ChannelError::Full(_)) => last_change.1 = Instant::now(),
                other => other?,
            }
        } else {
            engine.flusher_needed.wait_for(&mut log, QUIET_BEFORE_MARK);
        }
    }
}

fn keep_house(engine: &Engine) -> Result<(), ChannelError> {
    let interval = engine.options.checkpoint_interval.max(QUIET_BEFORE_MARK);
    let mut last_checkpoint = Instant::now();
    loop {
        engine.housekeeper_needed.wait(HOUSEKEEPING_INTERVAL.min(interval));
        engine.prepare_segments(0)?;
        engine.release_reader();
        engine.renew_locks();
        if last_checkpoint.elapsed() >= interval {
            engine.checkpoint_or_warn();
            last_checkpoint = Instant::now();
        }
    }
}
