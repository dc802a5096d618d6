#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logchute::source::jms::fuzz(bytes));
