//! Flume's `encryption.*` keys, turned into [`Keys`]. No fault in them may lead to a channel in the clear.

use std::path::PathBuf;

use super::file::Keys;
use crate::config::{Choice, ConfigError, Context, Words};

const PREFIX: &str = "encryption";
const ACTIVE_KEY: &str = "encryption.activeKey";
const STORE: &str = "encryption.keyProvider.keyStoreFile";

crate::settings! {
    #[cfg_attr(not(feature = "inspect"), allow(dead_code))]
    pub(super) struct EncryptionSettings {
        /// The name of the key that encrypts, in any letter case. The store's other keys still decrypt.
        "encryption.activeKey" active_key: Option<String>;
        /// Switches encryption off, in place of `activeKey`: new events are stored in the clear, and the keys only decrypt.
        "encryption.decryptOnly" decrypt_only: bool = "false";
        /// `JCEKSFILE`, `PKCS12FILE` or `KEYFILE`. Encryption needs it.
        "encryption.keyProvider" provider: Option<Provider>;
        /// The key store or key file. Encryption needs it.
        "encryption.keyProvider.keyStoreFile" store: Option<PathBuf>;
        /// The file that holds the store's password. A key file has none.
        "encryption.keyProvider.keyStorePasswordFile" password_file: Option<PathBuf>;
        /// Names of keys, separated by spaces. One that cannot be read from the store gives a warning.
        "encryption.keyProvider.keys" listed: Option<Words>;
    }
    checked {
        /// The file that holds the password of one key in a JCEKS store; unset, the store's.
        "encryption.keyProvider.keys.*.passwordFile": PathBuf;
        /// `AESCTRNOPADDING`, as Flume needs. It changes nothing, since logchute always uses its own authenticated cipher.
        "encryption.cipherProvider": Cipher;
    }
}

/// They are all one, since a store's first bytes tell its kind.
#[derive(Clone, Copy)]
pub(super) struct Provider;

impl Choice for Provider {
    const CHOICES: &[(&str, Self)] = &[
        ("JCEKSFILE", Self),
        ("PKCS12FILE", Self),
        ("KEYFILE", Self),
        ("org.apache.flume.channel.file.encryption.JCEFileKeyProvider$Builder", Self),
    ];
}

#[derive(Clone, Copy)]
struct Cipher;

impl Choice for Cipher {
    const CHOICES: &[(&str, Self)] = &[
        ("AESCTRNOPADDING", Self),
        ("org.apache.flume.channel.file.encryption.AESCTRNoPaddingProvider", Self),
    ];
}

/// The keys that a channel's settings call for, which may be none.
pub(super) fn keys(context: &Context) -> Result<Keys, ConfigError> {
    let resembles = |start: &str| strsim::damerau_levenshtein(&start.to_lowercase(), PREFIX) <= 3;
    let is_meant = |key: &&str| key.split_once('.').is_some_and(|(start, _)| resembles(start));
    let written = Vec::from_iter(context.keys().filter(is_meant));
    let Some(first) = written.first() else { return Ok(Keys::default()) };
    let settings = EncryptionSettings::read(context)?;
    let known = || EncryptionSettings::KEYS.iter().map(|key| key.names[0]);
    if let Some(key) = written.iter().find(|key| owner(key).is_none() && !known().any(|name| name == **key)) {
        let near = known().min_by_key(|name| strsim::damerau_levenshtein(name, key)).unwrap_or(ACTIVE_KEY);
        // Having been read, it is not reported a second time.
        context.text(key);
        let cause = format!(
            "there is no such key, and one that guards data is never ignored; did you mean `{near}`?"
        );
        return Err(context.error(key, cause));
    }
    let needed = |key: &str, other: &str| {
        context.error(key, format!("must be set, since `{first}` is there; {other}"))
    };
    let remove = "to do without encryption, remove every `encryption.` key";
    let (Some(Provider), Some(store)) = (settings.provider, &settings.store) else {
        return Err(needed(
            if settings.provider.is_none() { "encryption.keyProvider" } else { STORE },
            remove,
        ));
    };
    match (&settings.active_key, settings.decrypt_only) {
        (None, false) => {
            Err(needed(ACTIVE_KEY, "to switch encryption off, set `encryption.decryptOnly = true`"))
        }
        (Some(_), true) => {
            Err(context.error(ACTIVE_KEY, "contradicts `encryption.decryptOnly`; remove one of them"))
        }
        _ => read_store(context, &settings, store),
    }
}

/// The key that a setting gives a password file for.
fn owner(setting: &str) -> Option<&str> {
    setting.strip_prefix("encryption.keyProvider.keys.")?.strip_suffix(".passwordFile")
}

#[cfg(not(feature = "inspect"))]
fn read_store(context: &Context, _: &EncryptionSettings, _: &std::path::Path) -> Result<Keys, ConfigError> {
    Err(context.error(STORE, "this build cannot read key stores; build it with the feature `inspect`"))
}

#[cfg(feature = "inspect")]
fn read_store(
    context: &Context,
    settings: &EncryptionSettings,
    store: &std::path::Path,
) -> Result<Keys, ConfigError> {
    use crate::key_store::{self, Error};
    const PASSWORD: &str = "encryption.keyProvider.keyStorePasswordFile";

    let mut own_files = std::collections::BTreeMap::new();
    for (setting, name) in context.keys().filter_map(|setting| Some((setting, owner(setting)?))) {
        match context.get::<PathBuf>(setting)? {
            // Flume goes on too, and the key may have the store's password.
            Some(file) if matches!(file.try_exists(), Ok(false)) => {
                context.warn(setting, "there is no such file, so the store's password is tried")
            }
            file => own_files.extend(file.map(|file| (name.to_owned(), file))),
        }
    }
    let read = key_store::read(store, settings.password_file.as_deref(), &own_files);
    let mut contents = read.map_err(|error| match &error {
        Error::PasswordFile { key: Some(name), .. } => {
            context.error(&format!("encryption.keyProvider.keys.{name}.passwordFile"), &error)
        }
        Error::PasswordFile { .. } | Error::NoPassword(_) | Error::WrongPassword(_) => {
            context.error(PASSWORD, error)
        }
        Error::Read { .. } | Error::Invalid { .. } => context.error(STORE, error),
    })?;
    if settings.password_file.is_some() && !contents.has_password {
        context.warn(PASSWORD, format!("has no effect: {} is a plain key file", store.display()));
    }
    // A name that the store lacks is not quoted, since it may be a key that was written in the wrong place.
    let why_not = |name: &str, called: &str| match contents.unusable.get(name) {
        Some(why) => format!("`{}` in {} {why}", name.escape_debug(), store.display()),
        None => {
            let names = contents.keys.iter().map(|key| &key.name).chain(contents.unusable.keys());
            let names = Vec::from_iter(names.map(|name| name.escape_debug().to_string())).join(", ");
            let names = if names.is_empty() { "no secret key" } else { &names };
            format!("{called} is not in {}, which has: {names}", store.display())
        }
    };
    let active = settings.active_key.as_ref().map(|name| name.to_lowercase());
    for (name, place) in
        settings.listed.iter().flat_map(|listed| &listed.0).map(|name| name.to_lowercase()).zip(1..)
    {
        if contents.keys.named(&name).is_none() && Some(&name) != active.as_ref() {
            let cause = why_not(&name, &format!("name number {place}"));
            context.warn(
                "encryption.keyProvider.keys",
                format!("{cause}. What that key encrypted cannot be read"),
            );
        }
    }
    if let Some(name) = active {
        let cause = why_not(&name, "this key");
        contents.keys.activate(&name).map_err(|_| context.error(ACTIVE_KEY, cause))?;
    }
    Ok(contents.keys)
}
