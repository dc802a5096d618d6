//! Key stores that Java's keytool made, whole and damaged.

use std::fs;

use logchute::config::Secret;
use logchute::tls::Store;

use crate::peers::store;
use crate::support::STORE_PASSWORD;

fn open(path: impl Into<std::path::PathBuf>) -> Store {
    Store::new(path, Some(Secret(STORE_PASSWORD.into())))
}

#[test]
fn every_form_holds_the_same_key_and_certificate() {
    let pem = open(store("key.pem")).identity().unwrap();
    for form in ["jks", "p12"] {
        let identity = open(store(&format!("key.{form}"))).identity().unwrap();
        assert_eq!((&identity.chain, identity.key_pem().0), (&pem.chain, pem.key_pem().0), "{form}");
        assert_eq!(open(store(&format!("trust.{form}"))).certificates().unwrap(), pem.chain, "{form}");
    }
    assert_eq!(Store::new(store("trust.jks"), None).certificates().unwrap(), pem.chain);
}

#[test]
fn any_damaged_byte_in_a_jks_file_is_an_error() {
    let (whole, dir) = (fs::read(store("key.jks")).unwrap(), tempfile::tempdir().unwrap());
    let path = dir.path().join("damaged.jks");
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 0xff;
        fs::write(&path, bytes).unwrap();
        assert!(open(&path).identity().is_err() && Store::new(&path, None).identity().is_err(), "byte {at}");
    }
}
