//! Drives a queue and times it.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use logchute::FileChannel;

use crate::contenders::Queue;
use crate::contenders::file_channel::gather;

/// What one measurement saw.
#[derive(Default)]
pub struct Sample {
    pub events: usize,
    pub time: Duration,
    /// How long each commit took.
    pub latencies: Vec<Duration>,
}

impl Sample {
    pub fn rate(&self) -> f64 {
        self.events as f64 / self.time.as_secs_f64()
    }

    pub fn add(&mut self, other: Self) {
        self.events += other.events;
        self.time += other.time;
        self.latencies.extend(other.latencies);
    }
}

/// A load ends at whichever of these comes first.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Duration,
    pub bytes: usize,
}

/// Letters that do not compress well, and differ from seed to seed.
pub fn body(seed: usize, bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..bytes).map(|_| random.alphanumeric() as u8).collect()
}

pub fn bodies(events: usize, bytes: usize) -> Vec<Vec<u8>> {
    (0..events).map(|seed| body(seed, bytes)).collect()
}

/// Has each thread put the bodies over and over.
pub fn put(queue: &dyn Queue, threads: usize, bodies: &[Vec<u8>], budget: Budget) -> Result<Sample> {
    let commits = (budget.bytes / (threads * bodies.len() * bodies[0].len())).max(1);
    let barrier = Barrier::new(threads);
    let work = |thread| {
        barrier.wait();
        let start = Instant::now();
        let sample = repeat(commits, budget.time, || queue.put(thread, bodies).map(|()| bodies.len()))?;
        anyhow::Ok((start, sample))
    };
    let parts: Vec<(Instant, Sample)> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().map_err(|_| anyhow!("a writer panicked"))?)
            .collect::<Result<_>>()
    })?;
    let first = parts.iter().map(|(start, _)| *start).min();
    let last = parts.iter().map(|(start, part)| *start + part.time).max();
    let mut sample = Sample::default();
    parts.into_iter().for_each(|(_, part)| sample.add(part));
    Ok(Sample { time: last.zip(first).map_or(sample.time, |(last, first)| last - first), ..sample })
}

/// Takes until the queue is empty or the time is up. No events if the queue cannot take.
pub fn take(queue: &dyn Queue, batch: usize, time: Duration) -> Result<Sample> {
    repeat(usize::MAX, time, || Ok(queue.take(batch)?.unwrap_or(0)))
}

/// Has one thread keep `window` commits in flight. A commit counts once it has been waited for.
pub fn put_in_flight(
    channel: &FileChannel,
    window: usize,
    bodies: &[Vec<u8>],
    budget: Budget,
) -> Result<Sample> {
    let (start, mut pending, mut sample) = (Instant::now(), VecDeque::new(), Sample::default());
    let mut left = budget.bytes / (bodies.len() * bodies[0].len());
    loop {
        let now = Instant::now();
        if left > 0 && pending.len() < window && now - start < budget.time {
            pending.push_back((now, gather(channel, bodies)?.start_commit()?));
            left -= 1;
        } else if let Some((started, commit)) = pending.pop_front() {
            commit.wait()?;
            sample.events += bodies.len();
            sample.latencies.push(started.elapsed());
        } else {
            return Ok(Sample { time: now - start, ..sample });
        }
    }
}

/// Calls `commit` until it moves no event or a limit is reached.
fn repeat(commits: usize, time: Duration, mut commit: impl FnMut() -> Result<usize>) -> Result<Sample> {
    let (start, mut sample) = (Instant::now(), Sample::default());
    while sample.latencies.len() < commits && sample.time < time {
        let events = commit()?;
        if events == 0 {
            break;
        }
        let elapsed = start.elapsed();
        sample.latencies.push(elapsed - sample.time);
        (sample.events, sample.time) = (sample.events + events, elapsed);
    }
    Ok(sample)
}
