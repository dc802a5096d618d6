//! Any bytes as the files of a Flume channel. Needs the features `inspect` and `sim`.

#![no_main]

use logchute::flume::{Fetched, ReadErrors, Store};
use logchute::fs::sim::SimDisk;

/// The input holds these files in turn, with `----` between them.
const FILES: [&str; 8] = [
    "/d1/log-1",
    "/d1/log-1.meta",
    "/d1/log-3",
    "/d2/log-2",
    "/checkpoint/checkpoint.meta",
    "/checkpoint/inflightputs",
    "/checkpoint/inflighttakes",
    "/checkpoint/checkpoint",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (disk, mut rest) = (SimDisk::new(0), input);
    for path in FILES {
        let len = rest.windows(4).position(|bytes| bytes == b"----").unwrap_or(rest.len());
        let mut bytes = rest[..len].to_vec();
        if path.ends_with("/checkpoint") && len >= 40 {
            // Spare the fuzzer the unused part of the header.
            bytes.splice(40..40, [0; 8192]);
        }
        disk.write(path, bytes).unwrap();
        rest = rest.get(len + 4..).unwrap_or_default();
    }
    let data_dirs = ["/d1".into(), "/d2".into()];
    let Ok(Some(store)) = Store::find(disk.fs(), "/checkpoint".as_ref(), &data_dirs, ReadErrors::Fail) else {
        return;
    };
    let backlog = store.replay(&mut |_| {}).unwrap();
    let (mut queue, mut intact) = (backlog.events(), 0);
    while let Some((_, fetched)) = queue.next_event().unwrap() {
        intact += u64::from(matches!(fetched, Fetched::Event(_)));
    }
    assert_eq!(intact, backlog.events);
});
