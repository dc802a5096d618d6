#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logchute::internals::fuzz_rpc(bytes));
