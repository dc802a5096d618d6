//! Finding each log's key, and proving it.
//!
//! Flume's cipher has no check, so under a wrong key a log would look like one long stretch of damage. A record's head
//! has over 60 bits that can be foreseen, though, so one head that decodes anywhere in the log proves the key.

use super::log::FILLER;
use super::record::{HEAD_BYTES, Head, LIVE_MARKER, PREFIX_BYTES};
use super::window::Window;
use super::{Error, Log, Store};
use crate::fs::FileError;
use crate::keys::Keys;

impl Store {
    /// Gives each encrypted log its key, or refuses. Until then such a log must not be read.
    pub(crate) fn unlock(&self, keys: &Keys) -> Result<Self, Error> {
        let logs = self.logs().iter().map(|log| self.unlock_log(log.clone(), keys));
        Ok(Self { logs: logs.collect::<Result<_, _>>()?, ..self.clone() })
    }

    fn unlock_log(&self, mut log: Log, keys: &Keys) -> Result<Log, Error> {
        let Some(mut window) = Window::open(self, &log)? else { return Ok(log) };
        if log.is_plain || is_blank(&mut window)? {
            return Ok(log);
        }
        let path = log.path.clone();
        let Some(encryption) = &log.encryption else {
            let is_opaque = has_prefixes(&mut window)? && !has_head(&mut window)?;
            return if is_opaque { Err(Error::NoKeyName(path)) } else { Ok(log) };
        };
        if !encryption.is_known() {
            return Err(Error::Cipher { path, provider: encryption.provider.clone() });
        }
        let name = encryption.key_name.clone();
        let Some(key) = keys.named(&name).or_else(|| keys.named(&name.to_lowercase())) else {
            let has_keys = keys.iter().next().is_some();
            return Err(if has_keys { Error::MissingKey { path, name } } else { Error::Encrypted(path) });
        };
        log.cipher = encryption.cipher(&key.secret);
        window.cipher = log.cipher.clone();
        if log.cipher.is_some() && has_head(&mut window)? {
            Ok(log)
        } else {
            Err(Error::WrongKey { path, name })
        }
    }
}

/// The first record may be cut short.
fn has_head(window: &mut Window) -> Result<bool, FileError> {
    Ok(Head::decode(window.record_at(0, HEAD_BYTES)?).is_some() || Head::find(window, 0)?.is_some())
}

/// Whether the log holds no more than the start of one head, and so no event.
fn is_blank(window: &mut Window) -> Result<bool, FileError> {
    let mut offset = HEAD_BYTES as u64 - 1;
    loop {
        let bytes = window.bytes_at(offset, 1)?;
        if bytes.is_empty() || bytes.iter().any(|byte| ![0, FILLER].contains(byte)) {
            return Ok(bytes.is_empty());
        }
        offset += bytes.len() as u64;
    }
}

/// Whether the log's first prefix leads to a second. Prefixes are never encrypted.
fn has_prefixes(window: &mut Window) -> Result<bool, FileError> {
    let Some(&[LIVE_MARKER, ref len @ ..]) = window.bytes_at(0, PREFIX_BYTES)?.first_chunk::<PREFIX_BYTES>()
    else {
        return Ok(false);
    };
    let next = u64::from(u32::from_be_bytes(*len)) + PREFIX_BYTES as u64;
    Ok(window.bytes_at(next, 1)?.first() == Some(&LIVE_MARKER))
}
