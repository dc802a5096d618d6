//! The two threads of a channel. Housekeeping has its own, so that slow work there never holds up a commit.
//!
//! What each decides is a step that is told the time, so the simulator runs the same code on a clock of its own.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::log::LockedLog;
use super::shared::Engine;
use super::tickets::Stage;
use crate::api::ChannelError;

/// How often the flusher looks whether a busy log has gone quiet.
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
/// The log gets a Mark once it has been seen quiet this long, which is at most 100 ms after its last commit.
const QUIET_BEFORE_MARK: Duration = Duration::from_millis(75);
const SHORTEST_CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);
/// How often free space is measured when nothing else happens, and about how often the oldest event is dated.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// Scrubbing reads one segment this often, which is at most 4 MiB a second.
const SCRUB_PAUSE: Duration = Duration::from_secs(4);
/// It waits this long after an open, unless its interval is shorter.
const FIRST_SCRUB: Duration = Duration::from_secs(60);

/// The time since the channel was opened.
type Clock<'a> = &'a dyn Fn() -> Duration;

pub(crate) fn spawn(engine: &Arc<Engine>, threads: &mut Vec<JoinHandle<()>>) -> std::io::Result<()> {
    type Job = fn(&Engine, Clock<'_>) -> Result<(), ChannelError>;
    for (name, job) in [("log-flusher", flush as Job), ("log-housekeeper", keep_house)] {
        let (engine, opened) = (Arc::clone(engine), Instant::now());
        threads.push(Builder::new().name(name.into()).spawn(move || {
            // A failure has been logged and has closed the channel, whose users hear of it from their next call.
            if let Err(error) = engine.log.catch(|| job(&engine, &|| opened.elapsed())) {
                log::debug!("{name} ends: {error}");
            }
        })?);
    }
    Ok(())
}

fn flush(engine: &Engine, now: Clock<'_>) -> Result<(), ChannelError> {
    let (mut flusher, mut log) = (Flusher::default(), engine.log.lock());
    loop {
        match flusher.step(engine, &mut log, now)? {
            Some(pause) => _ = engine.log.flusher_needed.wait_for(&mut log, pause),
            None => engine.log.flusher_needed.wait(&mut log),
        }
    }
}

fn keep_house(engine: &Engine, now: Clock<'_>) -> Result<(), ChannelError> {
    let mut housekeeper = Housekeeper::new(engine);
    loop {
        engine.log.housekeeper_needed.wait(housekeeper.pause());
        housekeeper.step(engine, now)?;
    }
}

/// Writes commits that nobody waits for, syncs on the interval, and marks a quiet log.
#[derive(Default)]
struct Flusher {
    synced_at: Duration,
    last_ticket: u64,
    quiet_since: Duration,
}

impl Flusher {
    /// Does all that is due. Returns how long to sleep unless woken; `None` is until the next transaction.
    fn step(
        &mut self,
        engine: &Engine,
        log: &mut LockedLog<'_>,
        now: Clock<'_>,
    ) -> Result<Option<Duration>, ChannelError> {
        loop {
            log.check_open()?;
            let (last, requested) = (log.tickets.last(), log.flusher.requested);
            if self.last_ticket != last {
                (self.last_ticket, self.quiet_since) = (last, now());
            }
            let interval = engine.options.sync_interval;
            let until_sync = (interval.filter(|_| !log.tickets.has_reached(last, Stage::Synced)))
                .map(|interval| interval.saturating_sub(now().saturating_sub(self.synced_at)));
            let until_mark = (self.quiet_since + QUIET_BEFORE_MARK).saturating_sub(now());
            if until_sync == Some(Duration::ZERO) {
                engine.log.sync(log)?;
                self.synced_at = now();
            } else if !log.tickets.has_reached(requested, Stage::Written) {
                engine.log.wait(log, requested, engine.log.commit_stage)?;
            } else if log.tickets.is_marked(last) {
                log.flusher.is_parked = true;
                return Ok(None);
            } else if until_sync.is_none() && until_mark.is_zero() {
                match engine.sync_and_mark(log, false) {
                    Err(ChannelError::Full(_)) => self.quiet_since = now(),
                    other => other?,
                }
            } else {
                return Ok(Some(until_sync.unwrap_or(until_mark.min(LOOK_INTERVAL))));
            }
        }
    }
}

/// Sees to the segments, writes checkpoints, and scrubs.
struct Housekeeper {
    checkpoint_interval: Duration,
    checkpointed_at: Duration,
    dated_at: Duration,
    /// The next segment to scrub, and when.
    next_scrub: (u64, Duration),
}

impl Housekeeper {
    fn new(engine: &Engine) -> Self {
        engine.date_oldest_event();
        Self {
            checkpoint_interval: engine.options.checkpoint_interval.max(SHORTEST_CHECKPOINT_INTERVAL),
            checkpointed_at: Duration::ZERO,
            dated_at: Duration::ZERO,
            next_scrub: (0, engine.options.scrub_interval.unwrap_or_default().min(FIRST_SCRUB)),
        }
    }

    /// How long to sleep between two steps, unless woken.
    fn pause(&self) -> Duration {
        HOUSEKEEPING_INTERVAL.min(self.checkpoint_interval)
    }

    fn step(&mut self, engine: &Engine, now: Clock<'_>) -> Result<(), ChannelError> {
        engine.keep_house()?;
        // Not at every roll, which would cost a busy channel many reads.
        if now().saturating_sub(self.dated_at) >= HOUSEKEEPING_INTERVAL / 2 {
            engine.date_oldest_event();
            self.dated_at = now();
        }
        if now().saturating_sub(self.checkpointed_at) >= self.checkpoint_interval {
            engine.expire_producers()?;
            engine.checkpoint_or_warn();
            self.checkpointed_at = now();
        }
        let (segment, due) = self.next_scrub;
        if let Some(interval) = engine.options.scrub_interval.filter(|_| now() >= due) {
            self.next_scrub = match engine.scrub_from(segment)? {
                Some((scrubbed, _)) => (scrubbed + 1, now() + SCRUB_PAUSE.min(interval)),
                None => (0, now().saturating_add(interval)),
            };
        }
        Ok(())
    }
}

/// Stands in for both threads of a channel that has none. They run only while it lets time pass.
#[cfg(feature = "crashtest")]
pub(crate) struct SimulatedThreads<'c> {
    engine: &'c Engine,
    now: Duration,
    /// Each with the end of its sleep. It is `None` once its thread would have ended.
    flusher: Option<(Flusher, Duration)>,
    housekeeper: Option<(Housekeeper, Duration)>,
    last_requested: u64,
}

#[cfg(feature = "crashtest")]
impl<'c> SimulatedThreads<'c> {
    pub fn new(channel: &'c super::channel::FileChannel) -> Self {
        let housekeeper = Housekeeper::new(&channel.engine);
        let first_step = housekeeper.pause();
        Self {
            engine: &channel.engine,
            now: Duration::ZERO,
            flusher: Some((Flusher::default(), Duration::ZERO)),
            housekeeper: Some((housekeeper, first_step)),
            last_requested: 0,
        }
    }

    /// Gives a step to each thread that would be awake. Then lets time pass until the next wakes, but no more than
    /// `most`, and returns how much passed.
    pub fn step(&mut self, most: Duration) -> Duration {
        let (engine, now) = (self.engine, self.now);
        let is_woken = engine.log.housekeeper_needed.wait(Duration::ZERO);
        if let Some((housekeeper, wakes)) = self.housekeeper.as_mut().filter(|it| is_woken || it.1 <= now) {
            *wakes = now + housekeeper.pause();
            if housekeeper.step(engine, &|| now).is_err() {
                self.housekeeper = None;
            }
        }
        let mut log = engine.log.lock();
        let is_asked =
            std::mem::replace(&mut self.last_requested, log.flusher.requested) != log.flusher.requested;
        let is_due = |wakes| is_asked || wakes <= now || wakes == Duration::MAX && !log.flusher.is_parked;
        if let Some((flusher, wakes)) = self.flusher.as_mut().filter(|it| is_due(it.1)) {
            match flusher.step(engine, &mut log, &|| now) {
                Ok(pause) => *wakes = pause.map_or(Duration::MAX, |pause| now + pause),
                Err(_) => self.flusher = None,
            }
        }
        let wakes = self.flusher.iter().map(|it| it.1).chain(self.housekeeper.iter().map(|it| it.1));
        self.now = wakes.fold(now + most, Duration::min);
        self.now - now
    }
}
