//! Encryption at rest: AEGIS-256 on each event, so that damage costs only the events that it touches.
//! AES-GCM takes twice as long over a message that short.
//!
//! ```text
//! key id (4) | nonce (16) | ciphertext | tag (16)
//! ```
//!
//! Nonces are random, since offsets and sequence numbers come again after a restore.

use std::sync::Arc;

use aegis::aegis256::Aegis256;

use crate::event::{Batch, EventRef, Headers};
use crate::keys::{Key, Keys};
use crate::varint;

const KEY_ID_BYTES: usize = 4;
const NONCE_BYTES: usize = 16;
const TAG_BYTES: usize = 16;
/// The most that encryption adds to a message, an event's length of headers included.
pub(crate) const OVERHEAD_BYTES: usize = KEY_ID_BYTES + NONCE_BYTES + TAG_BYTES + 3;

/// What a message is. That is authenticated, so one kind cannot pass for another.
#[derive(Clone, Copy)]
pub(crate) enum Message {
    Event = 1,
    Cursor = 2,
    Cursors = 3,
}

/// What the channel stores about a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyName {
    pub id: u32,
    pub name: String,
}

/// Why something that is stored cannot be decrypted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecryptError {
    /// None of the keys is the one that encrypted it.
    #[error(
        "is encrypted with the key {}, which is not among those given. If it is lost for good, \
         `channel-inspect repair` can give it up; otherwise give that key too",
        name.as_ref().map_or(format!("of id {id:08x}"), |name| format!("`{name}`"))
    )]
    MissingKey {
        /// The key's id, which is derived from its secret.
        id: u32,
        /// Its name, if the channel remembers that.
        name: Option<String>,
    },
    /// A key has the right name and another secret.
    #[error(
        "is encrypted with a key named `{0}`, but not the one that was given; give the key that it was written with. \
         If that is lost for good, `channel-inspect repair` can give it up"
    )]
    WrongKey(String),
    /// The bytes pass their checksum, and fail authentication.
    #[error("holds an encrypted record that someone has altered; put back a good copy of the file")]
    Altered,
}

impl Key {
    pub fn stored_name(&self) -> KeyName {
        KeyName { id: self.id, name: self.name.clone() }
    }

    #[inline]
    fn cipher(&self, kind: Message, stored_nonce: &[u8; NONCE_BYTES]) -> Aegis256<TAG_BYTES> {
        let mut nonce = [0; 32];
        nonce[..NONCE_BYTES].copy_from_slice(stored_nonce);
        nonce[NONCE_BYTES..].copy_from_slice(&(kind as u128).to_le_bytes());
        Aegis256::new(&self.cipher_key, &nonce)
    }
}

impl Keys {
    /// A key that is not here is named after its id.
    pub(crate) fn name_of(&self, id: u32) -> KeyName {
        self.with_id(id).map_or_else(|| KeyName { id, name: format!("id {id:08x}") }, |key| key.stored_name())
    }

    pub(crate) fn check_has(&self, KeyName { id, name }: &KeyName) -> Result<(), DecryptError> {
        match (self.with_id(*id), self.named(name)) {
            (Some(_), _) => Ok(()),
            (None, Some(_)) => Err(DecryptError::WrongKey(name.clone())),
            (None, None) => Err(DecryptError::MissingKey { id: *id, name: Some(name.clone()) }),
        }
    }
}

/// Encrypts a run of messages, under nonces that count on from a random one. It must not be cloned.
#[derive(Debug)]
pub(crate) struct Encryptor {
    key: Arc<Key>,
    nonce: u128,
}

impl Encryptor {
    pub fn new(key: Arc<Key>, random: u128) -> Self {
        Self { key, nonce: random }
    }

    /// Appends the message that `write` appends, encrypted.
    pub fn encrypt(&mut self, kind: Message, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        self.lay_out(out, write);
        self.seal(kind, &mut out[start..]);
    }

    /// Fills `encrypted` with each event's message, as a body.
    pub fn encrypt_events(&mut self, events: &Batch, encrypted: &mut Batch) {
        encrypted.clear();
        for (header_bytes, payload) in events.payloads() {
            let write = |out: &mut Vec<u8>| {
                varint::put(out, header_bytes as u64);
                out.extend_from_slice(payload);
            };
            encrypted.push_body(|out| self.lay_out(out, write));
        }
        // In a pass of its own, since the processor stalls on reading bytes that it has only just copied.
        encrypted.edit_bodies(|message| self.seal(Message::Event, message));
    }

    /// Appends a message that is still in the clear, with room for its tag.
    #[inline]
    fn lay_out(&mut self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        self.nonce = self.nonce.wrapping_add(1);
        out.extend_from_slice(&self.key.id.to_le_bytes());
        out.extend_from_slice(&self.nonce.to_le_bytes());
        write(out);
        out.extend_from_slice(&[0; TAG_BYTES]);
    }

    #[inline]
    fn seal(&self, kind: Message, message: &mut [u8]) {
        let parts = message[KEY_ID_BYTES..].split_first_chunk_mut();
        let parts = parts.and_then(|(nonce, rest)| Some((nonce, rest.split_last_chunk_mut()?)));
        let (nonce, (text, tag)) = parts.expect("the message was laid out");
        *tag = self.key.cipher(kind, nonce).encrypt_in_place(text, &[]);
    }
}

/// An event as the log holds it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StoredEvent<'a> {
    Clear(EventRef<'a>),
    Encrypted(&'a [u8]),
}

impl StoredEvent<'_> {
    /// The id of the key that encrypts it.
    pub fn key_id(self) -> Option<u32> {
        let Self::Encrypted(message) = self else { return None };
        message.first_chunk().copied().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Clear(event) => event.size(),
            Self::Encrypted(message) => message.len(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Decryptor {
    keys: Keys,
    clear: Vec<u8>,
}

impl Decryptor {
    /// One large event must not keep its memory.
    const KEPT_BYTES: usize = 1 << 20;

    pub fn new(keys: &Keys) -> Self {
        Self { keys: keys.clone(), clear: Vec::new() }
    }

    pub fn decrypt(&mut self, kind: Message, message: &[u8]) -> Result<&[u8], DecryptError> {
        let (id, rest) = message.split_first_chunk::<KEY_ID_BYTES>().ok_or(DecryptError::Altered)?;
        let (nonce, rest) = rest.split_first_chunk().ok_or(DecryptError::Altered)?;
        let (ciphertext, tag) = rest.split_last_chunk().ok_or(DecryptError::Altered)?;
        let id = u32::from_le_bytes(*id);
        let key = self.keys.with_id(id).ok_or(DecryptError::MissingKey { id, name: None })?;
        self.clear.clear();
        self.clear.shrink_to(Self::KEPT_BYTES.max(ciphertext.len()));
        self.clear.extend_from_slice(ciphertext);
        key.cipher(kind, nonce).decrypt_in_place(&mut self.clear, tag, &[]).or(Err(DecryptError::Altered))?;
        Ok(&self.clear)
    }

    #[inline]
    pub fn event<'a>(&'a mut self, stored: StoredEvent<'a>) -> Result<EventRef<'a>, DecryptError> {
        let mut clear = match stored {
            StoredEvent::Clear(event) => return Ok(event),
            StoredEvent::Encrypted(message) => self.decrypt(Message::Event, message)?,
        };
        let headers = varint::take_bytes(&mut clear).and_then(Headers::from_encoded);
        Ok(EventRef { headers: headers.ok_or(DecryptError::Altered)?, body: clear })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Event;

    /// The expected bytes come from a Python program that follows `docs/format.md`.
    #[test]
    fn an_event_is_encrypted_as_the_manual_says() {
        let (mut keys, mut messages) = (Keys::default(), Batch::new());
        keys.add("key", &Vec::from_iter(0..32)).unwrap();
        let event = Event::new("hello").with_header("host", "web1");
        let mut encryptor = Encryptor::new(Arc::clone(keys.named("key").unwrap()), 7);
        encryptor.encrypt_events(&Batch::from_iter([event.view()]), &mut messages);

        let message = messages.get(0).unwrap().body;
        let (id, nonce) = ("41706bf4", "08000000000000000000000000000000");
        let (text, tag) = ("5a0271c46f0351fc5956f2fc9c9e4cc2", "18011f9a13072e1fcde95c89b5b7776b");
        let hex = String::from_iter(message.iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(hex, [id, nonce, text, tag].concat());
        let mut decryptor = Decryptor::new(&keys);
        assert_eq!(decryptor.event(StoredEvent::Encrypted(message)), Ok(event.view()));
        assert_eq!(decryptor.decrypt(Message::Cursor, message), Err(DecryptError::Altered));
    }
}
