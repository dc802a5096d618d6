//! The keys that a channel encrypts and decrypts with.

use std::fmt;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};
use ring::hkdf::{HKDF_SHA256, Salt};
use zeroize::Zeroizing;

const SECRET_BYTES: std::ops::RangeInclusive<usize> = 16..=64;
const MAX_NAME_BYTES: usize = 255;

/// Named secrets. The *active* one encrypts what is stored from now on, and all of them decrypt.
/// With no active key, new events are stored in the clear.
///
/// ```
/// use logchute::channel::file::{FileChannel, Keys, Options};
///
/// # let dir = tempfile::tempdir()?;
/// # let (last_year, this_year) = ([1; 32], [2; 32]);
/// let mut keys = Keys::default();
/// keys.add("old", &last_year)?;
/// keys.add("new", &this_year)?;
/// keys.activate("new")?;
/// let channel = FileChannel::open_with(Options { keys, ..Options::new(&dir) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Keys {
    keys: Vec<Arc<Key>>,
    active: Option<Arc<Key>>,
}

pub(crate) struct Key {
    pub name: String,
    #[cfg(feature = "inspect")]
    pub secret: Zeroizing<Vec<u8>>,
    /// Names the secret in what is stored, and tells nothing about it.
    pub id: u32,
    pub cipher_key: Zeroizing<[u8; 32]>,
}

impl Key {
    fn new(name: &str, secret: &[u8]) -> Self {
        let root = Salt::new(HKDF_SHA256, b"logchute").extract(secret);
        let derive = |purpose: &[u8]| {
            let mut bytes = Zeroizing::new([0; 32]);
            root.expand(&[purpose], HKDF_SHA256)
                .and_then(|it| it.fill(&mut *bytes))
                .expect("HKDF gives 32 bytes");
            bytes
        };
        let (id, cipher_key) = (LittleEndian::read_u32(&*derive(b"id")), derive(b"aegis-256"));
        Self {
            name: name.to_owned(),
            #[cfg(feature = "inspect")]
            secret: secret.to_vec().into(),
            id,
            cipher_key,
        }
    }
}

/// Why a key cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The secret is too short or too long.
    #[error("the key `{name}` has {bytes} bytes; use a random one of 16 to 64")]
    Length {
        /// The key's name.
        name: String,
        /// Its length.
        bytes: usize,
    },
    /// The name is too long, or taken.
    #[error("the name `{0}` is given to two keys, or has over {MAX_NAME_BYTES} bytes; choose another")]
    Name(String),
    /// No key has the name.
    #[error("there is no key named `{0}`; add it, or correct the name")]
    Unknown(String),
}

impl Keys {
    /// Adds a random secret of 16 to 64 bytes. The channel stores the name, to say which key it lacks.
    pub fn add(&mut self, name: &str, secret: &[u8]) -> Result<(), KeyError> {
        if !SECRET_BYTES.contains(&secret.len()) {
            return Err(KeyError::Length { name: name.to_owned(), bytes: secret.len() });
        }
        if name.len() > MAX_NAME_BYTES || self.named(name).is_some() {
            return Err(KeyError::Name(name.to_owned()));
        }
        self.keys.push(Arc::new(Key::new(name, secret)));
        Ok(())
    }

    /// Chooses the key that encrypts.
    pub fn activate(&mut self, name: &str) -> Result<(), KeyError> {
        self.active = Some(Arc::clone(self.named(name).ok_or_else(|| KeyError::Unknown(name.to_owned()))?));
        Ok(())
    }

    pub(crate) fn active(&self) -> Option<&Arc<Key>> {
        self.active.as_ref()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<Key>> {
        self.iter().find(|key| key.name == name)
    }

    /// The key with this id, under whatever name.
    #[inline]
    pub(crate) fn with_id(&self, id: u32) -> Option<&Arc<Key>> {
        self.iter().find(|key| key.id == id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Key>> {
        self.keys.iter()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("name", &self.name).finish_non_exhaustive()
    }
}
