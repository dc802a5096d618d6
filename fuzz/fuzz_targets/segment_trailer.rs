//! Whatever its slots and indexes say, healing delivers no damaged event.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| logchute::internals::forge_trailer(input));
