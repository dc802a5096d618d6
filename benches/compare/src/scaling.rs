//! Does the file channel's cost follow its work? Event sizes, many segments, a cold cache and a slow disk.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use logchute::FileChannel;
use logchute::api::Channel;
use logchute::channel::file::Options;

use crate::Arguments;
use crate::contenders::disk::Disk;
use crate::contenders::file_channel::options;
use crate::load::{self, Budget};
use crate::queues::warm_up;
use crate::report::{self, Rounds, figure};
use crate::slow_disk::{DIRECTORY_SYNC_TIME, SYNC_TIME, SlowDisk};

const COMMIT_BYTES: usize = 1_000_000;

pub fn run(arguments: &Arguments) -> Result<()> {
    type Measurement = fn(&Arguments) -> Result<()>;
    let all = [("sizes", sizes as Measurement), ("segments", segments), ("slow disk", slow_disk)];
    all.into_iter().filter(|(name, _)| arguments.wants(name)).try_for_each(|(_, measure)| measure(arguments))
}

fn sizes(arguments: &Arguments) -> Result<()> {
    report::table("Event sizes, 1 MB a commit", &["Bytes", "Put MB/s", "Share of limit", "Take MB/s"]);
    let dir = arguments.scratch()?;
    let (disk, channel) = (Disk::open(dir.path())?, FileChannel::open_with(options(dir.path()))?);
    warm_up(&channel)?;
    let budget = Budget { time: Duration::MAX, bytes: 96 * COMMIT_BYTES };
    for size in [100, 1000, 10_000, 100_000, 1_000_000] {
        let bodies = load::bodies(COMMIT_BYTES / size, size);
        let [mut limit, mut put, mut take] = <[Rounds; 3]>::default();
        for _ in 0..arguments.rounds {
            limit.0.push(load::put(&disk, 1, &bodies, budget)?.rate());
            put.0.push(load::put(&channel, 1, &bodies, budget)?.rate());
            take.0.push(load::take(&channel, bodies.len(), budget.time)?.rate());
        }
        let megabytes = size as f64 / 1e6;
        let share = put.over(&limit).summary(1.0);
        report::row(&[&size.to_string(), &put.summary(megabytes), &share, &take.summary(megabytes)]);
    }
    Ok(channel.close()?)
}

fn segments(arguments: &Arguments) -> Result<()> {
    let columns = ["Segments", "Put, thousand/s", "Open, ms", "Drain from a cold cache, thousand/s"];
    report::table("A backlog in segments of 256 KiB; 200-byte events, batch 100", &columns);
    for bytes in [100 << 20, 1000 << 20] {
        let dir = arguments.scratch()?;
        let options = Options { max_file_size: 256 << 10, ..options(dir.path()) };
        let channel = FileChannel::open_with(options.clone())?;
        let put = load::put(&channel, 1, &load::bodies(100, 200), Budget { time: Duration::MAX, bytes })?;
        channel.close()?;
        let files = evict(&options.data_dirs[0])?;
        let start = Instant::now();
        let channel = FileChannel::open_with(options)?;
        let open = start.elapsed().as_secs_f64();
        let drain = load::take(&channel, 100, Duration::MAX)?;
        anyhow::ensure!(drain.events == put.events, "put {} events and took {}", put.events, drain.events);
        channel.close()?;
        let [put, open, drain] = [put.rate() / 1e3, open * 1e3, drain.rate() / 1e3].map(figure);
        report::row(&[&files.to_string(), &put, &open, &drain]);
    }
    Ok(())
}

/// Drops the files in `dir` from the page cache, and counts them.
fn evict(dir: &Path) -> Result<usize> {
    let mut files = 0;
    for entry in std::fs::read_dir(dir)? {
        rustix::fs::fadvise(File::open(entry?.path())?, 0, None, rustix::fs::Advice::DontNeed)?;
        files += 1;
    }
    Ok(files)
}

fn slow_disk(arguments: &Arguments) -> Result<()> {
    let title =
        format!("{SYNC_TIME:?} a sync, and {DIRECTORY_SYNC_TIME:?} more for each checkpoint and new segment");
    report::table(
        &title,
        &["Threads × batch", "Commits/s", "Commits a sync", "p50 ms", "p99 ms", "Longest ms"],
    );
    let dir = arguments.scratch()?;
    let channel = FileChannel::open_with(Options { fs: Arc::new(SlowDisk), ..options(dir.path()) })?;
    warm_up(&channel)?;
    for (threads, batch) in [(1, 100), (16, 1), (16, 100)] {
        let (syncs, budget) =
            (channel.stats().syncs, Budget { time: Duration::from_secs(4), bytes: usize::MAX });
        let sample = load::put(&channel, threads, &load::bodies(batch, 200), budget)?;
        let (commits, latencies) = (sample.latencies.len() as f64, Rounds::from_iter(&sample.latencies));
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|share| figure(latencies.quantile(share) * 1e3));
        let shared = figure(commits / (channel.stats().syncs - syncs) as f64);
        let rate = figure(commits / sample.time.as_secs_f64());
        report::row(&[&format!("{threads} × {batch}"), &rate, &shared, &p50, &p99, &longest]);
    }
    Ok(channel.close()?)
}
