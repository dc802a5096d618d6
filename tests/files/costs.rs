//! What the path from file to file costs on the real file system, counted in allocations and polls.

#![allow(unsafe_code, reason = "counting allocations takes an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Environment, Status};
use logchute::channel::file::Options;
use logchute::flow::{ChannelProcessor, Link, SinkDriver};

use crate::rig::{file_roll, memory_channel, text};
use crate::support::{PATIENCE, pollable_source, read_output, take_all, wait_until};

thread_local! {
    pub static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn path(dir: &Path, name: &str) -> String {
    dir.join(name).into_os_string().into_string().unwrap()
}

/// The allocations that it takes to carry `files` files of `lines` lines through a file channel.
fn allocations(kind: &str, files: usize, lines: usize) -> u64 {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    fs::create_dir(dir.join("in")).unwrap();
    (0..files).for_each(|file| fs::write(dir.join(format!("in/{file}.log")), text("a", 0..lines)).unwrap());
    let (input, pattern, positions) = (path(dir, "in"), path(dir, "in/.*"), path(dir, "positions"));
    let settings: &[(&str, &str)] = match kind {
        "spooldir" => &[("spoolDir", &input), ("quietPeriod", "0"), ("fileHeader", "true")],
        _ => &[
            ("filegroups", "g"),
            ("filegroups.g", &pattern),
            ("positionFile", &positions),
            ("byteOffsetHeader", "true"),
            ("syncInput", "false"),
        ],
    };
    let mut options = Options::new(dir.join("channel"));
    (options.background, options.minimum_required_space) = (false, 0);
    let link = Link::new("c1", Arc::new(FileChannel::open_with(options).unwrap()));
    let (r1, k1) = (Environment::new("r1"), Environment::new("k1"));
    let intake = ChannelProcessor::new(&r1, vec![link.clone()]).unwrap();
    let mut sink = SinkDriver::new(&k1, file_roll(&[("sink.directory", &path(dir, "out"))], &k1), link);
    let mut source = pollable_source(kind, settings, &r1);

    let before = ALLOCATIONS.get();
    source.start(&intake).unwrap();
    while source.poll(&intake).unwrap() == Status::Ready {}
    while sink.step(Duration::ZERO).unwrap() > 0 {}
    let count = ALLOCATIONS.get() - before;
    assert_eq!(read_output(&dir.join("out")).len(), files * lines * 40);
    count
}

#[test]
fn no_allocation_is_made_per_event() {
    for kind in ["taildir", "spooldir"] {
        let count = allocations(kind, 1, 50_000);
        assert!(count < 1000, "{kind} made {count} allocations");
    }
}

#[test]
fn work_grows_no_faster_than_the_number_of_files() {
    for kind in ["taildir", "spooldir"] {
        let (few, many) = (allocations(kind, 40, 1), allocations(kind, 400, 1));
        assert!(many < 15 * few, "{kind} made {few} allocations, and {many} for ten times the files");
    }
}

#[test]
fn an_idle_taildir_rests_until_a_line_wakes_it() {
    let scratch = tempfile::tempdir().unwrap();
    let (dir, environment, channel) = (scratch.path(), Environment::new("r1"), memory_channel(10));
    let (pattern, positions) = (path(dir, r".*\.log"), path(dir, "state/positions"));
    let settings = [("filegroups", "g"), ("filegroups.g", &pattern), ("positionFile", &positions)];
    let intake = ChannelProcessor::new(&environment, vec![Link::new("c1", channel.clone())]).unwrap();
    let mut source = pollable_source("taildir", &settings, &environment);
    source.start(&intake).unwrap();
    for lines in 1..=3 {
        wait_until("the source rests", || {
            let status = source.poll(&intake).unwrap();
            matches!(status, Status::Idle(pause) if pause > Duration::from_millis(200))
                && !environment.waker.wait(Duration::from_millis(20))
        });
        fs::write(dir.join(format!("{lines}.log")), "lone\n").unwrap();
        // A late notice of the last round's file may wake it first. It is polled only when it is woken.
        wait_until("the line has come", || {
            assert!(environment.waker.wait(PATIENCE));
            source.poll(&intake).unwrap();
            channel.stats().events > 0
        });
        assert_eq!(take_all(&*channel).len(), 1);
    }
}
