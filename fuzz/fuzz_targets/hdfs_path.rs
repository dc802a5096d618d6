//! The escapes in an `hdfs.path`: the input is the path, a newline, and a header value.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let (path, header) = text.split_once('\n').unwrap_or((&text, ""));
    logchute::internals::fuzz_hdfs_path(path, header);
});
