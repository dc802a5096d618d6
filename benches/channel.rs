//! Put, take and replay on the disk that holds `target/`. `benches/run` compares with other queues.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use logchute::channel::file::Options;
use logchute::{EventRef, FileChannel};
use tempfile::TempDir;

const BODY: [u8; 200] = [b'x'; 200];
const BATCHES: [u64; 3] = [1, 100, 1000];
/// The backlog never grows past this many events, so that segments are recycled.
const BURST: u64 = 200_000;

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn options(dir: &Path) -> Options {
    Options { capacity: u64::MAX / 2, ..Options::new(dir) }
}

fn put(channel: &FileChannel, events: u64) {
    let mut put = channel.begin_put();
    (0..events).for_each(|_| put.put(EventRef::new(&BODY)).unwrap());
    put.commit().unwrap();
}

fn take(channel: &FileChannel, events: u64) {
    let mut take = channel.begin_take();
    black_box(take.take_batch(events as usize, Duration::ZERO).unwrap());
    take.commit().unwrap();
}

fn fill(channel: &FileChannel, events: u64) {
    (0..events / 1000).for_each(|_| put(channel, 1000));
}

/// Times `commit` alone, calling `prepare` before each.
fn time_commits(
    criterion: &mut Criterion,
    name: &str,
    prepare: fn(&FileChannel),
    commit: fn(&FileChannel, u64),
) {
    let (mut group, dir) = (criterion.benchmark_group(name), scratch());
    let channel = FileChannel::open_with(options(dir.path())).unwrap();
    for batch in BATCHES {
        let timed = |_| {
            prepare(&channel);
            let start = Instant::now();
            commit(&channel, batch);
            start.elapsed()
        };
        group.throughput(Throughput::Elements(batch));
        group.bench_function(BenchmarkId::new("batch", batch), |bencher| {
            bencher.iter_custom(|commits| (0..commits).map(timed).sum());
        });
    }
}

fn drain_if_full(channel: &FileChannel) {
    if channel.len() >= BURST {
        while !channel.is_empty() {
            take(channel, 10_000);
        }
    }
}

fn fill_if_low(channel: &FileChannel) {
    if channel.len() < 1000 {
        fill(channel, BURST);
    }
}

/// Opens a channel that has lost its checkpoint, and so must read its last segment.
fn replay(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("replay");
    group.sample_size(10);
    for queued in [100_000, 1_000_000] {
        let dir = scratch();
        let options = Options { checkpoint_on_close: false, ..options(dir.path()) };
        let timed = |_| {
            let channel = FileChannel::open_with(options.clone()).unwrap();
            fill(&channel, queued - channel.len());
            (0..10).for_each(|_| take(&channel, 10_000));
            fill(&channel, 100_000);
            channel.close().unwrap();
            std::fs::remove_dir_all(&options.checkpoint_dir).unwrap();
            let start = Instant::now();
            let channel = FileChannel::open_with(options.clone()).unwrap();
            let time = start.elapsed();
            assert_eq!(channel.len(), queued);
            time
        };
        group.bench_function(BenchmarkId::new("queued", queued), |bencher| {
            bencher.iter_custom(|opens| (0..opens).map(timed).sum());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    time_commits(&mut criterion, "put", drain_if_full, put);
    time_commits(&mut criterion, "take", fill_if_low, take);
    replay(&mut criterion);
    criterion.final_summary();
}
