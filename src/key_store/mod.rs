//! Reads the keys for encryption at rest from a JCEKS or PKCS12 key store, or from a plain key file.
//!
//! The file's first bytes say which it is. As in Java, the names of keys are turned to lower case.

mod java_object;
mod jceks;
mod key_file;
mod pkcs12;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use zeroize::Zeroizing;

use crate::keys::Keys;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most rounds of hashing that one store may ask for. It is enough for 250 of keytool's JCEKS keys.
const MAX_ROUNDS: u64 = if cfg!(fuzzing) { 100 } else { 50_000_000 };

type Password = Zeroizing<String>;
/// Each entry's name, with its secret or why that cannot be had.
type Entries = Vec<(String, Result<Zeroizing<Vec<u8>>, Unusable>)>;

/// What a store holds.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Contents {
    /// The keys that could be read. None is active.
    pub keys: Keys,
    /// The other entries, by name.
    pub unusable: BTreeMap<String, Unusable>,
    /// Whether the file is of a kind that has a password.
    pub has_password: bool,
}

/// Why an entry of a store gives no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unusable {
    /// Its password is not the one that was tried.
    #[error(
        "does not open with the password that was given for it, which is the store's unless it has its own"
    )]
    Password,
    /// It is something else, such as a certificate.
    #[error("is not an AES key of 128 bits or more; make one with `keytool -genseckey -keyalg AES`")]
    Kind,
}

/// Why a store cannot be read. No message quotes a key or a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store's file cannot be read.
    #[error("cannot read the key store {}: {cause}", path.display())]
    Read {
        /// The store.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A password's file cannot be read.
    #[error(
        "cannot read the password file{}: {cause}; give the path of a file that holds the password",
        shown(path)
    )]
    PasswordFile {
        /// The key that it is for, unless it is for the store.
        key: Option<String>,
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The store needs a password.
    #[error("the key store {} has a password; name the file that holds it", .0.display())]
    NoPassword(PathBuf),
    /// The store's own check fails.
    #[error("the password of the key store {} is wrong, or the store is damaged", .0.display())]
    WrongPassword(PathBuf),
    /// The file is not laid out as a store.
    #[error("cannot use the key store {}: {cause}", path.display())]
    Invalid {
        /// The store.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
}

/// A relative path may be the password itself, written in the wrong place.
fn shown(path: &Path) -> String {
    if path.is_absolute() { format!(" {}", path.display()) } else { String::new() }
}

/// An [`Error`] that has no path yet.
enum Fault {
    NoPassword,
    WrongPassword,
    Invalid(String),
}

/// Reads every key of the store at `path`. A JCEKS key opens with the store's password, unless `key_password_files`
/// has a file for its name. White space around a password does not count. No file may be larger than 1 MiB.
pub fn read(
    path: &Path,
    password_file: Option<&Path>,
    key_password_files: &BTreeMap<String, PathBuf>,
) -> Result<Contents, Error> {
    let bytes = read_file(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    let password = password_file.map(|file| read_password(file, None)).transpose()?;
    let mut own_passwords = BTreeMap::new();
    for (key, file) in key_password_files {
        own_passwords.insert(key.to_lowercase(), read_password(file, Some(key))?);
    }
    parse(&bytes, password.as_ref(), &own_passwords).map_err(|fault| match fault {
        Fault::NoPassword => Error::NoPassword(path.into()),
        Fault::WrongPassword => Error::WrongPassword(path.into()),
        Fault::Invalid(cause) => Error::Invalid { path: path.into(), cause },
    })
}

fn parse(
    bytes: &[u8],
    password: Option<&Password>,
    own_passwords: &BTreeMap<String, Password>,
) -> Result<Contents, Fault> {
    let password = password.ok_or(Fault::NoPassword);
    let (entries, has_password) = match bytes {
        [0xce, 0xce, 0xce, 0xce, ..] => (jceks::entries(bytes, password?, own_passwords)?, true),
        [0x30, 0x80..=0x84, ..] => (pkcs12::entries(bytes, password?)?, true),
        [0xfe, 0xed, 0xfe, 0xed, ..] => {
            let cause = "it is a JKS store, which cannot hold AES keys; make one with `-storetype pkcs12`";
            return Err(Fault::Invalid(cause.into()));
        }
        _ => (key_file::entries(bytes)?, false),
    };
    let mut contents = Contents { has_password, ..Contents::default() };
    for (name, secret) in entries {
        match secret {
            Ok(secret) => {
                contents.keys.add(&name, &secret).map_err(|error| Fault::Invalid(error.to_string()))?
            }
            Err(why) => _ = contents.unusable.insert(name, why),
        }
    }
    Ok(contents)
}

fn read_file(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says.
fn decode_text(bytes: &[u8]) -> io::Result<Zeroizing<String>> {
    let mut text = Zeroizing::new(String::new());
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_string(&mut text)?;
    Ok(text)
}

fn read_password(path: &Path, key: Option<&String>) -> Result<Password, Error> {
    let text = read_file(path).and_then(|bytes| decode_text(&bytes));
    let text = text.map_err(|cause| Error::PasswordFile { key: key.cloned(), path: path.into(), cause })?;
    // What Java calls white space here is every character up to the space.
    Ok(text.trim_matches(|c| c <= ' ').to_owned().into())
}

/// Tells sets of keys apart without giving them away.
#[cfg(feature = "agent")]
pub(crate) fn fingerprint(keys: &Keys) -> String {
    let digest = |secret: &[u8]| ring::digest::digest(&ring::digest::SHA256, secret);
    format!("{:?}", BTreeMap::from_iter(keys.iter().map(|key| (&key.name, digest(&key.secret)))))
}

/// Reads any bytes as a store, and as the entries of a JCEKS store whose check holds.
#[cfg(feature = "internals")]
pub(crate) fn fuzz(bytes: &[u8]) {
    let password = Password::new("store-secret".into());
    let sealed = [bytes, jceks::seal(bytes, &password).as_ref()].concat();
    for store in [bytes, &sealed] {
        drop(parse(store, Some(&password), &BTreeMap::new()));
    }
    java_object::read(&mut &*bytes);
}
