//! A checkpoint with any contents is used, ignored or refused.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| logchute::internals::forge_checkpoint(input));
