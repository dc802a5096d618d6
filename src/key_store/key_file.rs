//! A plain key file: lines of `name = hexadecimal digits`, and comments after `#`.

use std::collections::BTreeSet;

use zeroize::Zeroizing;

use super::{Entries, Fault, decode_text};

const MAX_KEYS: usize = 1000;
const ADVICE: &str = "write `name = digits`, with the 64 digits that `openssl rand -hex 32` prints";

/// Faults are named by their line alone, since any part of a faulty line may be a key.
pub(super) fn entries(bytes: &[u8]) -> Result<Entries, Fault> {
    let text = decode_text(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        Fault::Invalid("it is neither a JCEKS or PKCS12 store, nor a key file saved as UTF-8 text".into())
    })?;
    let (mut entries, mut names) = (Entries::new(), BTreeSet::new());
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let line = trim(line.split('#').next().unwrap_or_default());
        if line.is_empty() {
            continue;
        }
        let fault = |cause: &str| Fault::Invalid(format!("line {number} {cause}"));
        let (name, digits) = line.split_once('=').unwrap_or_default();
        let name = trim(name).to_lowercase();
        if name.is_empty() || name.contains(char::is_whitespace) {
            return Err(fault(&format!("does not start with a name of one word and `=`; {ADVICE}")));
        }
        let secret = from_hex(trim(digits).trim_matches(['"', '\''])).ok_or_else(|| {
            fault(&format!("has no even number of 32 to 128 hexadecimal digits after its `=`; {ADVICE}"))
        })?;
        if !names.insert(name.clone()) {
            return Err(fault("repeats a name; give each key its own"));
        }
        if entries.len() == MAX_KEYS {
            return Err(fault(&format!("follows {MAX_KEYS} keys, the most that a file may have")));
        }
        entries.push((name, Ok(secret)));
    }
    if entries.is_empty() { Err(Fault::Invalid(format!("it holds no key; {ADVICE}"))) } else { Ok(entries) }
}

/// Joining files leaves byte order marks at the start of lines.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn from_hex(digits: &str) -> Option<Zeroizing<Vec<u8>>> {
    let (pairs, rest) = digits.as_bytes().as_chunks::<2>();
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let bytes: Option<Vec<u8>> =
        pairs.iter().map(|[high, low]| Some(digit(*high)? << 4 | digit(*low)?)).collect();
    bytes.map(Zeroizing::new).filter(|bytes| rest.is_empty() && (16..=64).contains(&bytes.len()))
}
