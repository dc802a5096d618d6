//! The numbered text that the programs write, and reading it back from any file.
//!
//! A line is one *piece*, such as `<17 kqzt>`, or several if it was written in parts. So a part that is delivered
//! by itself still says where it comes from.

use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

/// What was written. Its number is its place among all pieces.
pub(super) struct Piece {
    pub text: Vec<u8>,
    pub program: usize,
    /// Pieces with the same program and generation went to the same file.
    pub generation: usize,
    /// Where it begins in that file.
    pub offset: u64,
    pub written: SystemTime,
    pub ends_line: bool,
    /// The piece whose unfinished line it goes on with.
    pub follows: Option<usize>,
    /// Whether it followed that so soon that the source had to wait for it.
    pub is_prompt: bool,
    /// How often its file was copied in a way that the source need not recognise, so that it may be read again.
    pub doubts: usize,
}

impl Piece {
    pub fn text(number: usize, longest: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
        let padding: String = (0..rng.usize(..longest)).map(|_| rng.lowercase()).collect();
        format!("<{number} {padding}>").into_bytes()
    }

    /// Its size in the log.
    pub fn bytes(&self) -> u64 {
        self.text.len() as u64 + u64::from(self.ends_line)
    }
}

/// The numbers of the whole pieces in `text`, wherever they stand.
pub(super) fn find_pieces<'a>(text: &'a [u8], pieces: &'a [Piece]) -> impl Iterator<Item = usize> + 'a {
    memchr::memchr_iter(b'<', text).filter_map(|start| {
        let digits = text[start + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let number = str::from_utf8(&text[start + 1..][..digits]).ok()?.parse::<usize>().ok()?;
        text[start..].starts_with(&pieces.get(number)?.text).then_some(number)
    })
}

/// The text that a file yields by its name's format, and whether the file is whole.
pub(super) fn decode(path: &Path, bytes: &[u8]) -> (Vec<u8>, bool) {
    let mut text = Vec::new();
    let is_whole = match format_of(path) {
        _ if bytes.is_empty() => true,
        Some("gz") => flate2::bufread::MultiGzDecoder::new(bytes).read_to_end(&mut text).is_ok(),
        Some("zst") => zstd::stream::copy_decode(bytes, &mut text).is_ok(),
        Some(_) => decode_avro(bytes, &mut text).is_some(),
        None => return (bytes.to_vec(), true),
    };
    (text, is_whole)
}

/// `None` for plain text.
pub(super) fn format_of(path: &Path) -> Option<&str> {
    path.to_str()?.split('.').find(|part| ["gz", "zst", "avro"].contains(part))
}

fn decode_avro(bytes: &[u8], text: &mut Vec<u8>) -> Option<()> {
    use apache_avro::types::Value;
    for record in apache_avro::Reader::new(bytes).ok()? {
        let Value::Record(fields) = record.ok()? else { return None };
        let (_, Value::Bytes(body)) = fields.get(1)? else { return None };
        text.extend(body.iter().chain(b"\n"));
    }
    Some(())
}
