//! Line splitting and character sets. The first three bytes choose the format and the size of each read.

#![no_main]

use logchute::config::Value;
use logchute::internals::{Charset, LineFormat, Lines};

const CHARSETS: [&str; 6] = ["UTF-8", "UTF-16", "UTF-16LE", "US-ASCII", "GB18030", "ISO-2022-JP"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[charsets, max_chars, piece], stream)) = bytes.split_first_chunk() else { return };
    let charset = |choice: u8| Charset::parse(CHARSETS[usize::from(choice) % CHARSETS.len()]).unwrap();
    let (input, output) = (charset(charsets), charset(charsets >> 4));
    let max_chars = std::num::NonZeroUsize::new(usize::from(max_chars % 8));
    let mut lines = Lines::new(LineFormat { input, output, on_error: None, max_chars }, 100);
    for piece in stream.chunks(usize::from(piece) + 1) {
        lines.push(piece);
        while lines.next_line() != Ok(None) {}
    }
    lines.finish();
    while lines.next_line() != Ok(None) {}
});
