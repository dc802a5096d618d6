//! Multi-line records and containers' logs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logchute::internals::fuzz_framing(bytes));
