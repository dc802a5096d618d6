//! A date pattern, a zone id and a text, a line each.
#![no_main]

use logchute::internals::{DatePattern, Zone};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let data = String::from_utf8_lossy(data);
    let mut lines = data.splitn(3, '\n');
    let mut line = || lines.next().unwrap_or_default();
    let Ok(pattern) = DatePattern::new(line()) else { return };
    let zone = Zone::new(line()).unwrap_or_else(|_| Zone::system());
    _ = pattern.parse(line(), &zone);
});
