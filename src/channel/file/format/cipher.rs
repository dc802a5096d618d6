//! Encryption at rest: AES-256-GCM on each event, so that damage costs only the events that it touches.
//!
//! ```text
//! key id (4) | subkey salt (4) | nonce (12) | ciphertext | tag (16)
//! ```
//!
//! Nonces are random, since offsets and sequence numbers come again after a restore. A subkey serves so few messages
//! that they do not collide.

use std::fmt;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use crate::event::{EventRef, Headers};
use crate::keys::{Key, Keys};
use crate::varint;

const SUBKEY_NAME_BYTES: usize = 8;
const ENVELOPE_BYTES: usize = SUBKEY_NAME_BYTES + NONCE_LEN;
/// The most that encryption adds to a message, an event's length of headers included.
pub(crate) const OVERHEAD_BYTES: usize = ENVELOPE_BYTES + MAX_TAG_LEN + 3;
pub(crate) const MESSAGES_PER_SUBKEY: u64 = 1 << 20;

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
        let mut bytes = [0; 32];
        let filled = self.root().expand(&[b"id"], HKDF_SHA256).and_then(|it| it.fill(&mut bytes));
        filled.expect("HKDF gives 32 bytes");
        KeyName { id: LittleEndian::read_u32(&bytes), name: self.name.clone() }
    }

    fn root(&self) -> Prk {
        Salt::new(HKDF_SHA256, b"logchute").extract(&self.secret)
    }
}

impl Keys {
    /// The key with this id, under whatever name.
    pub(crate) fn with_id(&self, id: u32) -> Option<&Arc<Key>> {
        self.iter().find(|key| key.stored_name().id == id)
    }

    pub(crate) fn check_has(&self, KeyName { id, name }: &KeyName) -> Result<(), DecryptError> {
        match (self.with_id(*id), self.named(name)) {
            (Some(_), _) => Ok(()),
            (None, Some(_)) => Err(DecryptError::WrongKey(name.clone())),
            (None, None) => Err(DecryptError::MissingKey { id: *id, name: Some(name.clone()) }),
        }
    }
}

pub(crate) struct Subkey {
    /// The key's id and the salt.
    name: [u8; SUBKEY_NAME_BYTES],
    aead: LessSafeKey,
}

impl Subkey {
    pub fn derive(key: &Key, salt: u32) -> Self {
        let (root, info) = (key.root(), [b"subkey", &salt.to_le_bytes()[..]]);
        let secret = root.expand(&info, &AES_256_GCM).expect("HKDF gives 32 bytes");
        let name = (u64::from(salt) << 32 | u64::from(key.stored_name().id)).to_le_bytes();
        Self { name, aead: LessSafeKey::new(UnboundKey::from(secret)) }
    }
}

impl fmt::Debug for Subkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subkey").finish_non_exhaustive()
    }
}

/// Encrypts a run of messages, under nonces that count on from a random one. It must not be cloned.
#[derive(Debug)]
pub(crate) struct Encryptor {
    subkey: Arc<Subkey>,
    nonce: u128,
}

impl Encryptor {
    pub fn new(subkey: Arc<Subkey>, random: u128) -> Self {
        Self { subkey, nonce: random }
    }

    /// Appends the message that `write` appends, encrypted.
    #[inline]
    pub fn encrypt(&mut self, kind: Message, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        self.nonce = self.nonce.wrapping_add(1);
        let nonce: [u8; NONCE_LEN] = std::array::from_fn(|index| self.nonce.to_le_bytes()[index]);
        out.extend_from_slice(&self.subkey.name);
        out.extend_from_slice(&nonce);
        let (start, nonce, aad) = (out.len(), Nonce::assume_unique_for_key(nonce), Aad::from([kind as u8]));
        write(out);
        let tag = self.subkey.aead.seal_in_place_separate_tag(nonce, aad, &mut out[start..]);
        out.extend_from_slice(tag.expect("a message is far below 64 GiB").as_ref());
    }

    #[inline]
    pub fn encrypt_event(&mut self, header_bytes: usize, payload: &[u8], out: &mut Vec<u8>) {
        self.encrypt(Message::Event, out, |out| {
            varint::put(out, header_bytes as u64);
            out.extend_from_slice(payload);
        });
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
    #[cfg(feature = "inspect")]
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
    last: Option<Box<Subkey>>,
    clear: Vec<u8>,
}

impl Decryptor {
    /// One large event must not keep its memory.
    const KEPT_BYTES: usize = 1 << 20;

    pub fn new(keys: &Keys) -> Self {
        Self { keys: keys.clone(), last: None, clear: Vec::new() }
    }

    pub fn decrypt(&mut self, kind: Message, message: &[u8]) -> Result<&[u8], DecryptError> {
        let (name, rest) = message.split_first_chunk::<SUBKEY_NAME_BYTES>().ok_or(DecryptError::Altered)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<NONCE_LEN>().ok_or(DecryptError::Altered)?;
        let subkey = match &mut self.last {
            Some(last) if last.name == *name => last,
            last => {
                let (id, salt) = (LittleEndian::read_u32(name), LittleEndian::read_u32(&name[4..]));
                let key = self.keys.with_id(id).ok_or(DecryptError::MissingKey { id, name: None })?;
                last.insert(Box::new(Subkey::derive(key, salt)))
            }
        };
        self.clear.clear();
        self.clear.shrink_to(Self::KEPT_BYTES.max(ciphertext.len()));
        self.clear.extend_from_slice(ciphertext);
        let (nonce, aad) = (Nonce::assume_unique_for_key(*nonce), Aad::from([kind as u8]));
        subkey
            .aead
            .open_in_place(nonce, aad, &mut self.clear)
            .map(|clear| &*clear)
            .or(Err(DecryptError::Altered))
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
