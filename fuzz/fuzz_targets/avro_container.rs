//! Avro container files, as spooldir reads them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = logchute::internals::count_avro_records(bytes);
});
