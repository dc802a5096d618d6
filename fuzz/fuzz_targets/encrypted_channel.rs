//! An encrypted channel with any contents is read, replayed or refused.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| logchute::internals::forge_encrypted(input));
