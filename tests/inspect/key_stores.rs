//! Reading the stores that `tests/keys/make.sh` made. A key is right if it decrypts what Flume wrote with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use logchute::internals::fuzz_secret_keys;
use logchute::key_store::{self, Contents, Error, Unusable};

use crate::fixture::Fixture;
use crate::flume_encrypted::find;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/keys").join(name)
}

pub fn read(store: &Path) -> Result<Contents, Error> {
    let own = BTreeMap::from([("KEY-0".into(), path("own.password"))]);
    key_store::read(store, Some(&path("store.password")), &own)
}

fn with_file<T>(bytes: impl AsRef<[u8]>, call: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    call(file.path())
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_kind_of_store_gives_the_keys_that_flume_used() {
    let disk = Fixture::load("encrypted").trimmed().disk();
    let text = fs::read_to_string(path("store.keys")).unwrap();
    let mut stores =
        Vec::from(["jceks", "p12", "keys"].map(|kind| fs::read(path(&format!("store.{kind}"))).unwrap()));
    stores.extend([
        utf16(&text.replace('\n', "\r\n")),
        text.replace('\n', "\r").trim().into(),
        format!("\u{feff}# Keys\n\n{}", text.to_uppercase().replace('\n', " # old\n\u{feff}\t")).into(),
        text.replace(" = ", "=\"").replace('\n', "\"\u{a0}\n").into(),
    ]);
    for (index, store) in stores.iter().enumerate() {
        let contents = with_file(store, read).unwrap();
        assert!(find(&disk, &contents.keys).is_ok() && contents.unusable.is_empty(), "store {index}");
        assert_eq!(contents.has_password, index < 2);
    }
}

#[test]
fn a_password_is_trimmed_and_a_wrong_one_is_named() {
    let read = |store, file: Option<&Path>| key_store::read(&path(store), file, &BTreeMap::new());
    for text in [b"store-secret".to_vec(), "\u{feff} store-secret\r\n\n".into(), utf16("store-secret\r\n")] {
        assert!(with_file(text, |file| read("store.p12", Some(file))).is_ok());
    }
    for store in ["store.jceks", "store.p12"] {
        assert!(matches!(read(store, Some(&path("own.password"))), Err(Error::WrongPassword(_))));
        assert!(matches!(read(store, None), Err(Error::NoPassword(_))));
    }
    let contents = read("store.jceks", Some(&path("store.password"))).unwrap();
    assert_eq!(Vec::from_iter(contents.unusable), [("key-0".into(), Unusable::Password)]);
}

#[test]
fn entries_of_other_kinds_are_stepped_over() {
    let mut contents = read(&path("mixed.jceks")).unwrap();
    let others = ["certificate", "des", "pair", "password"].map(|name| (name.to_owned(), Unusable::Kind));
    assert_eq!(Vec::from_iter(contents.unusable), others);
    contents.keys.activate("key-1").unwrap();
}

#[test]
fn a_faulty_key_file_is_refused_by_its_line_and_never_quoted() {
    let key = "c0ffee".repeat(8);
    for (text, cause) in [
        (key.clone(), "line 1 does not start with a name"),
        (format!("\r\n{key} = k"), "line 2 has no even number"),
        (format!("k = {key}0"), "line 1 has no even number"),
        (format!("k = {key}oo"), "line 1 has no even number"),
        ("k = c0ffee".into(), "line 1 has no even number"),
        (format!("k = {key}\nK = {key}"), "line 2 repeats a name"),
        (format!("# k = {key}"), "holds no key"),
        (format!("k\0 = {key}"), "neither a JCEKS"),
        (key.repeat(30_000), "larger than 1 MiB"),
    ] {
        let error = with_file(text, read).unwrap_err();
        assert!(
            error.to_string().contains(cause) && !format!("{error} {error:?}").contains("c0ffee"),
            "{error}"
        );
    }
}

#[test]
fn a_damaged_or_cut_store_is_an_error() {
    for name in ["mixed.jceks", "store.p12"] {
        let whole = fs::read(path(name)).unwrap();
        for at in (0..whole.len()).step_by(23) {
            let mut flipped = whole.clone();
            flipped[at] ^= 0xff;
            assert!(
                with_file(flipped, read).is_err() && with_file(&whole[..at], read).is_err(),
                "{name} {at}"
            );
        }
    }
}

#[test]
fn nesting_without_end_does_not_overflow_the_stack() {
    let class = [&[0x72, 0, 0][..], &[0; 9], &[0, 0, 0x78]].concat();
    let object = [&[0xac, 0xed, 0, 5, 0x73][..], &class.repeat(60_000)].concat();
    let head = [0xcece_cece, 2, 1, 3u32].map(u32::to_be_bytes).concat();
    let store = [head, vec![0; 10], object].concat();
    fuzz_secret_keys(&store);
    assert!(matches!(with_file(store, read), Err(Error::Invalid { .. })));
}
