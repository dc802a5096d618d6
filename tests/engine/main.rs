//! The file channel, through its public API on real files.

mod basics;
mod concurrency;
mod damage;
mod directories;
mod model;
mod secrets;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use logchute::channel::file::Options;
use logchute::{Event, FileChannel};

/// Small segments, no waiting, and no threads.
fn small(dir: &Path) -> Options {
    Options {
        max_file_size: 16 << 10,
        minimum_required_space: 0,
        keep_alive: Duration::ZERO,
        background: false,
        ..Options::new(dir)
    }
}

fn open(options: &Options) -> FileChannel {
    FileChannel::open_with(options.clone()).unwrap()
}

fn numbered(number: u64) -> Event {
    Event::new(format!("event {number:06} {}", "x".repeat(80))).with_header("n", &number.to_string())
}

/// Puts numbered events, ten to a transaction.
fn put(channel: &FileChannel, numbers: std::ops::Range<u64>) {
    for chunk in numbers.collect::<Vec<_>>().chunks(10) {
        let mut put = channel.begin_put();
        chunk.iter().for_each(|number| put.put(&numbered(*number)).unwrap());
        put.commit().unwrap();
    }
}

/// Takes and commits up to `most` numbered events, checking each.
fn take(channel: &FileChannel, most: usize) -> Vec<u64> {
    let (mut take, mut numbers) = (channel.begin_take(), Vec::new());
    while numbers.len() < most
        && let Some(event) = take.take().unwrap()
    {
        let number = event.headers.get("n").unwrap().parse().unwrap();
        assert_eq!(event, numbered(number).view());
        numbers.push(number);
    }
    take.commit().unwrap();
    numbers
}

fn drain(channel: &FileChannel) -> Vec<u64> {
    std::iter::repeat_with(|| take(channel, 100))
        .take_while(|numbers| !numbers.is_empty())
        .flatten()
        .collect()
}

fn range(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// The visible files in `dir`, by name.
fn files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !path.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    paths
}

/// What a kill would leave: a copy of the files of a channel that is open.
fn copy_channel(from: &Path, to: &Path) {
    for dir in files(from) {
        let copy = to.join(dir.file_name().unwrap());
        fs::create_dir_all(&copy).unwrap();
        for file in files(&dir) {
            fs::copy(&file, copy.join(file.file_name().unwrap())).unwrap();
        }
    }
}
