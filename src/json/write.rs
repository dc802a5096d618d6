//! Writing users' text into JSON.

pub(crate) fn push_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}

/// Valid JSON has line breaks only between its tokens, where spaces do as well.
pub(crate) fn push_on_one_line(out: &mut Vec<u8>, json: &[u8]) {
    out.extend(json.iter().copied().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
}
