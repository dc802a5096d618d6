//! Any bytes as a JCEKS store, a PKCS12 store or a key file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logchute::internals::fuzz_secret_keys(bytes));
