//! Flume's taildir position file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = logchute::internals::parse_flume_positions(bytes);
});
