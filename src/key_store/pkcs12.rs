//! The secret keys in a PKCS12 store. They all have the store's password.

use p12_keystore::error::Error;
use p12_keystore::secret::SecretKeyType::{Aes, Aes128Cbc, Aes192Cbc, Aes256Cbc};
use p12_keystore::{Pkcs12Archive, Pkcs12Limits, SecretBag};

use super::{Entries, Fault, MAX_ROUNDS, Unusable};

pub(super) fn entries(bytes: &[u8], password: &str) -> Result<Entries, Fault> {
    // scrypt may ask for a gibibyte of memory, and keytool never uses it.
    let limits = Pkcs12Limits::default().max_kdf_cost(MAX_ROUNDS).allow_scrypt(false);
    let store =
        Pkcs12Archive::from_pkcs12_with_limits(bytes, password, &limits).map_err(|error| match error {
            Error::MacError(_) => Fault::WrongPassword,
            _ => Fault::Invalid(format!("it is not a PKCS12 file that can be read: {error}")),
        })?;
    let entry = |SecretBag { friendly_name, key }| {
        let is_aes = matches!(key.key_type(), Aes | Aes128Cbc | Aes192Cbc | Aes256Cbc);
        let secret = if is_aes { Ok(key.key().to_vec().into()) } else { Err(Unusable::Kind) };
        friendly_name.map(|name: String| (name.to_lowercase(), secret))
    };
    Ok(store.secrets.into_iter().filter_map(entry).collect())
}
