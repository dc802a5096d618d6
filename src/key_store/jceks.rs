//! Java's JCEKS store: a list of entries, and a SHA-1 seal over them and the password.
//!
//! A secret key's entry is a serialized Java object. It holds another, encrypted with Triple DES under a key that
//! many rounds of MD5 draw from the password.

use std::collections::BTreeMap;

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};
use ring::digest;
use zeroize::Zeroizing;

use super::java_object::{self, take_array, take_bytes, take_text};
use super::{Entries, Fault, MAX_ROUNDS, Password, Unusable};

const PRIVATE_KEY: u32 = 1;
const CERTIFICATE: u32 = 2;
const SECRET_KEY: u32 = 3;

/// An encrypted secret key.
struct Locked<'a> {
    salt: [u8; 8],
    rounds: u32,
    bytes: &'a [u8],
}

pub(super) fn entries(
    file: &[u8],
    password: &Password,
    own_passwords: &BTreeMap<String, Password>,
) -> Result<Entries, Fault> {
    let (body, stored_seal) = file.split_at(file.len().saturating_sub(digest::SHA1_OUTPUT_LEN));
    let listed = list(body).ok_or_else(|| {
        let cause =
            "it is a JCEKS store that is cut short, damaged or not as keytool writes them; restore it";
        Fault::Invalid(cause.into())
    })?;
    if seal(body, password).as_ref() != stored_seal {
        return Err(Fault::WrongPassword);
    }
    if listed.iter().flat_map(|(_, key)| key).map(|key| u64::from(key.rounds)).sum::<u64>() > MAX_ROUNDS {
        return Err(Fault::Invalid(
            "its keys would take too long to open; move those in use to a new store".into(),
        ));
    }
    let open = |(name, key): (String, Option<Locked<'_>>)| {
        let password = own_passwords.get(&name).unwrap_or(password);
        (name, key.ok_or(Unusable::Kind).and_then(|key| key.open(password)))
    };
    Ok(listed.into_iter().map(open).collect())
}

pub(super) fn seal(body: &[u8], password: &str) -> digest::Digest {
    let mut hash = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    password.encode_utf16().for_each(|unit| hash.update(&unit.to_be_bytes()));
    hash.update(b"Mighty Aphrodite");
    hash.update(body);
    hash.finish()
}

/// The name of each entry, with its key if it is a secret one.
fn list(mut body: &[u8]) -> Option<Vec<(String, Option<Locked<'_>>)>> {
    let rest = &mut body;
    let number = |rest: &mut &[u8]| take_array(rest).map(u32::from_be_bytes);
    let (_magic, version, count) = (number(rest)?, number(rest)?, number(rest)?);
    let skip_certificate = |rest: &mut &[u8]| {
        if version > 1 {
            take_text(rest)?;
        }
        take_bytes(rest).map(drop)
    };
    let mut entries = Vec::new();
    for _ in 0..count {
        let (kind, name, _time) = (number(rest)?, take_text(rest)?, take_array::<8>(rest)?);
        let mut key = None;
        match kind {
            PRIVATE_KEY => {
                take_bytes(rest)?;
                (0..number(rest)?).try_for_each(|_| skip_certificate(rest))?;
            }
            CERTIFICATE => skip_certificate(rest)?,
            SECRET_KEY => key = Some(Locked::read(rest)?),
            _ => return None,
        }
        entries.push((String::from_utf8_lossy(name).to_lowercase(), key));
    }
    rest.is_empty().then_some(entries)
}

impl<'a> Locked<'a> {
    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let sealed = java_object::read(rest)?;
        // In DER: a sequence of the salt and the number of rounds.
        let [0x30, _, 0x04, 8, parameters @ ..] = sealed.field("encodedParams")? else { return None };
        let (salt, [0x02, 1..=4, rounds @ ..]) = parameters.split_first_chunk()? else { return None };
        let rounds =
            rounds.iter().try_fold(0u32, |sum, byte| Some(sum.checked_mul(256)? | u32::from(*byte)))?;
        let bytes = sealed.field("encryptedContent")?;
        let is_known = sealed.field("sealAlg")?.eq_ignore_ascii_case(b"PBEWithMD5AndTripleDES");
        is_known.then_some(Self { salt: *salt, rounds, bytes })
    }

    fn open(&self, password: &str) -> Result<Zeroizing<Vec<u8>>, Unusable> {
        let mut drawn = Zeroizing::new(Vec::with_capacity(32));
        for half in self.salt.chunks(4) {
            let round = |input: &[u8]| Md5::new().chain_update(input).chain_update(password).finalize();
            drawn.extend((1..self.rounds).fold(round(half), |hash, _| round(&hash)));
        }
        let (key, iv) = drawn.split_at(24);
        let mut buffer = Zeroizing::new(self.bytes.to_vec());
        let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(key, iv).ok();
        let plain = cipher.and_then(|cipher| cipher.decrypt_padded::<Pkcs7>(&mut buffer).ok());
        let key = plain.and_then(|mut plain| java_object::read(&mut plain)).ok_or(Unusable::Password)?;
        let is_aes = key.field("algorithm").is_none_or(|name| name.eq_ignore_ascii_case(b"AES"));
        // The field has one name in a `SecretKeySpec`, and another in a `KeyRep`.
        let secret = key.field("key").or_else(|| key.field("encoded"));
        let secret = secret.filter(|secret| is_aes && matches!(secret.len(), 16 | 24 | 32));
        secret.map(|secret| secret.to_vec().into()).ok_or(Unusable::Kind)
    }
}
