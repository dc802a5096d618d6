//! Any mix of related channels' files opens, or is refused untouched and can be given to a repair.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| logchute::internals::mix_files(input));
