#![no_main]

use logchute::agent::{Configuration, Registry};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(configuration) = Configuration::parse("fuzz", bytes) {
        configuration.check(&Registry::default(), None).to_string();
    }
});
