//! A pattern, a replacement and a text, separated by zero bytes.
#![no_main]

use logchute::internals::{Regex, Replacement};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(3, |byte| *byte == 0);
    let mut part = || parts.next().unwrap_or_default();
    let (pattern, replacement, text) =
        (String::from_utf8_lossy(part()), String::from_utf8_lossy(part()), part());
    let Ok(regex) = Regex::new(&pattern) else { return };
    let _ = (regex.matches(text), regex.groups(text));
    if let Ok(replacement) = Replacement::new(&replacement, &regex) {
        let _ = regex.replace_all(text, &replacement);
    }
    if let Ok(Some(same)) = regex.replace_all(text, &Replacement::new("$0", &regex).unwrap()) {
        assert_eq!(same, text);
    }
});
