//! Flume's spooldir tracker.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = logchute::internals::parse_flume_tracker(bytes);
});
