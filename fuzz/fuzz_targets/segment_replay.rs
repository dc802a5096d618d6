//! A segment with any contents is replayed or refused.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| logchute::internals::forge_segment(input));
