//! Flume's encryption: AES in counter mode over each record after its marker and length.
//!
//! Every record of a log starts from the same counter, which the log's `.meta` file holds with the key's name.

use std::fmt;
use std::sync::Arc;

use aes::{Aes128, Aes192, Aes256};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use parking_lot::Mutex;

use super::protobuf::take_bytes;

/// What a `.meta` file says about its log's encryption.
#[derive(Clone, Debug)]
pub(super) struct Encryption {
    pub provider: String,
    pub key_name: String,
    counter: Vec<u8>,
}

impl Encryption {
    pub fn decode(mut message: &[u8]) -> Option<Self> {
        let mut text = |number| Some(String::from_utf8_lossy(take_bytes(&mut message, number)?).into_owned());
        let (provider, key_name) = (text(1)?, text(2)?);
        Some(Self { provider, key_name, counter: take_bytes(&mut message, 3).unwrap_or_default().to_vec() })
    }

    /// Whether the cipher is the one that comes with Flume.
    pub fn is_known(&self) -> bool {
        self.provider.eq_ignore_ascii_case("AESCTRNOPADDING")
            || self.provider == "org.apache.flume.channel.file.encryption.AESCTRNoPaddingProvider"
    }

    /// `None` if the secret or the counter has a length that AES cannot have.
    pub fn cipher(&self, secret: &[u8]) -> Option<Cipher> {
        match secret.len() {
            16 => self.start::<Ctr128BE<Aes128>>(secret),
            24 => self.start::<Ctr128BE<Aes192>>(secret),
            _ => self.start::<Ctr128BE<Aes256>>(secret),
        }
    }

    fn start<C: KeyIvInit + StreamCipher + StreamCipherSeek + Send + 'static>(
        &self,
        secret: &[u8],
    ) -> Option<Cipher> {
        let stream = Mutex::new(C::new_from_slices(secret, &self.counter).ok()?);
        Some(Cipher(Arc::new(move |bytes| {
            let mut stream = stream.lock();
            stream.seek(0u32);
            stream.apply_keystream(bytes);
        })))
    }
}

type Apply = dyn Fn(&mut [u8]) + Send + Sync;

/// The cipher of one log.
#[derive(Clone)]
pub(super) struct Cipher(Arc<Apply>);

impl Cipher {
    /// Decrypts or encrypts the bytes that follow a record's prefix.
    pub fn apply(&self, bytes: &mut [u8]) {
        (self.0)(bytes);
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cipher")
    }
}
