//! The commands on encrypted channels.

use std::fs;

use logchute::FileChannel;
use logchute::channel::file::{Keys, Options};
use logchute::fs::sim::SimDisk;
use logchute::inspect::{DeadLetterHeaders, Error, Filter, Input, Inspector, Origin, RecordType, Tails};

use crate::fixture::{Fixture, parse_events};
use crate::key_stores::path;
use crate::specimen::*;
use crate::tool::{contents, expect, json, run};

fn keys(names: &[&str]) -> Keys {
    let mut keys = Keys::default();
    names.iter().for_each(|name| keys.add(name, name.repeat(8).as_bytes()).unwrap());
    keys
}

pub fn encrypted(disk: &SimDisk, dir: &str, active: &str) -> Options {
    let mut keys = keys(&["one", "two"]);
    keys.activate(active).unwrap();
    Options { keys, ..options(disk, dir) }
}

pub fn with_keys(disk: &SimDisk, dir: &str, names: &[&str]) -> Inspector {
    Inspector::new(Options { keys: keys(names), ..options(disk, dir) }).unwrap()
}

pub fn has_plaintext(disk: &SimDisk) -> bool {
    disk.files().iter().any(|path| memchr::memmem::find(&disk.read(path).unwrap(), b"event 0").is_some())
}

/// Events 0 to 19 under the key `one`, and 20 to 39 under `two`.
fn rotated() -> SimDisk {
    let disk = SimDisk::new(1);
    for (key, numbers) in [("one", 0..20), ("two", 20..40)] {
        put(&FileChannel::open_with(encrypted(&disk, "/q", key)).unwrap(), numbers);
    }
    disk.fork()
}

fn import(inspector: &Inspector) -> Result<u64, Error> {
    inspector.import(Input::Stream(&mut &br#"{"body": "event 0999"}"#[..])).map(|it| it.events)
}

fn move_all(from: &Inspector, to: &Inspector) -> Result<u64, Error> {
    from.move_events(&Filter::default(), to, DeadLetterHeaders::Keep).map(|it| it.events)
}

fn active_key(disk: &SimDisk, dir: &str) -> Option<String> {
    with_keys(disk, dir, &[]).stat().unwrap().active_key
}

#[test]
fn a_missing_or_wrong_key_is_named_and_changes_nothing() {
    let (disk, all) = (rotated(), Filter::default());
    let mut wrong = keys(&["two"]);
    wrong.add("one", &[7; 32]).unwrap();
    for (keys, cause) in [(keys(&["two"]), "`one`, which is not among"), (wrong, "`one`, but not the one")] {
        let this = inspector(&disk).with_keys(&keys);
        let errors = [
            this.export(Origin::Queue, &all, |_, _| Ok(())).err(),
            this.dump(&[], &all, |_| Ok(())).err(),
            this.drop_events(&all, "/saved".as_ref()).err(),
            import(&this).err(),
            move_all(&this, &with_keys(&disk, "/other", &["two"]).creating()).err(),
        ];
        for error in errors.map(|error| error.unwrap().to_string()) {
            assert!(error.contains(cause), "{error}");
        }
    }
    assert_eq!(assert_clean(&disk).queued_events, 40);
    assert_eq!(inspector(&disk).dump(&[RecordType::Commit], &all, |_| Ok(())).unwrap(), 0);
    let stat = inspector(&disk).stat().unwrap();
    assert_eq!(
        (stat.keys, stat.active_key.unwrap(), stat.version),
        (vec!["one".into(), "two".into()], "two".into(), 2)
    );
    assert_eq!(disk.operations(), 0);
}

#[test]
fn healing_needs_no_key_and_the_other_steps_say_that_they_do() {
    let (disk, keyed) = (rotated(), |disk: &SimDisk| with_keys(disk, "/q", &["one", "two"]));
    let mut places = Vec::new();
    let note = |row: &logchute::inspect::Row<'_>| {
        places.push((std::path::Path::new("/q/data").join(row.file), row.offset + 50));
        Ok(())
    };
    keyed(&disk).dump(&[RecordType::Put], &Filter::default(), note).unwrap();
    flip(&disk, &places[3].0, places[3].1);
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().healed_blocks, 1);
    assert_clean(&disk);

    flip(&disk, &places[3].0, places[3].1);
    ruin(&disk, &places[22].0, places[22].1);
    let error = inspector(&disk).repair(Tails::PutBack).unwrap_err();
    assert!(matches!(error, Error::OnlyHealed { blocks: 1, .. }), "{error}");
    assert_eq!(
        (inspector(&disk).verify().unwrap().findings.len(), files_ending(&disk, ".damaged").len()),
        (1, 0)
    );
    assert_eq!(keyed(&disk).repair(Tails::PutBack).unwrap().lost_events, 1);
    assert_eq!(assert_clean(&disk).history.len(), 1);
    assert_eq!(active_key(&disk, "/q").unwrap(), "two");
}

#[test]
fn a_channel_goes_on_with_its_own_key_whichever_is_active() {
    let disk = rotated();
    for this in
        [with_keys(&disk, "/q", &["one", "two"]), Inspector::new(encrypted(&disk, "/q", "one")).unwrap()]
    {
        import(&this).unwrap();
        assert_eq!(active_key(&disk, "/q").unwrap(), "two");
        let inside = this.drop_events(&Filter::default(), "/q/data/dropped.jsonl".as_ref());
        assert!(matches!(inside, Err(Error::SavedInClear(_))));
    }
    assert!(!has_plaintext(&disk));

    let clear = backlog(None);
    import(&inspector(&clear).with_keys(&encrypted(&clear, "/q", "one").keys)).unwrap();
    assert_eq!(active_key(&clear, "/q"), None);
    // Options that say to encrypt are never given plaintext either.
    import(&Inspector::new(encrypted(&clear, "/q", "one")).unwrap()).unwrap();
    assert_eq!(active_key(&clear, "/q").unwrap(), "one");
}

#[test]
fn a_move_encrypts_for_its_destination_and_decrypts_only_when_told_to() {
    let disk = rotated();
    let source = |dir| with_keys(&disk, dir, &["one", "two"]);
    assert_eq!(move_all(&source("/q"), &source("/new").creating()).unwrap(), 40);
    assert_eq!(active_key(&disk, "/new").unwrap(), "two");

    let other = with_keys(&disk, "/other", &["three"]).creating();
    import(&other).unwrap();
    assert_eq!(move_all(&source("/new"), &other).unwrap(), 40);
    assert!(queued(&other)[1..] == events(0..40) && !has_plaintext(&disk));

    drop(FileChannel::open_with(options(&disk, "/clear")).unwrap());
    for dir in ["/clear", "/absent"] {
        let refusal = move_all(&other, &with_keys(&disk, dir, &[]).creating());
        assert!(matches!(refusal, Err(Error::WouldDecrypt(_))), "{refusal:?}");
    }
    assert_eq!(move_all(&other, &with_keys(&disk, "/clear", &[]).accepting_plaintext()).unwrap(), 41);
    assert!(matches!(import(&source("/absent").creating()), Err(Error::NoActiveKey)));
}

#[test]
fn dead_letters_get_their_channels_key() {
    let (disk, dir) = (rotated(), "/q/data/dead-letters/sink-k1");
    let error = import(&with_keys(&disk, dir, &[]).creating()).unwrap_err().to_string();
    assert!(error.contains("`two`") && disk.operations() == 0, "{error}");
    import(&with_keys(&disk, dir, &["one", "two"]).creating()).unwrap();
    assert!(active_key(&disk, dir).unwrap() == "two" && !has_plaintext(&disk));
    assert_eq!(inspector(&disk).stat().unwrap().dead_letters[0].events, Some(1));
}

#[test]
fn the_tool_takes_keys_by_flags_or_from_the_configuration() {
    let (fixture, dir) = (Fixture::load("encrypted"), tempfile::tempdir().unwrap());
    fixture.unpack(&dir.path().join("flume"));
    for name in ["store.keys", "store.p12", "store.password"] {
        fs::copy(path(name), dir.path().join(name)).unwrap();
    }
    expect(&dir, "export flume", 2, "with --key-store or -f");
    let lines = run(&dir, "export flume --key-store store.keys", 0);
    fixture.assert_delivered(&parse_events(lines.as_bytes()));
    fs::write(dir.path().join("lines"), lines).unwrap();

    let import = "import q -i lines --create --key-store store.keys";
    expect(&dir, import, 2, "with --active-key");
    run(&dir, &format!("{import} --active-key KEY-1"), 0);
    let settings = "channels = c; channels.c.type = file; channels.c.dataDirs = q/data; \
                    channels.c.checkpointDir = q/checkpoint; channels.c.encryption.activeKey = key-1; \
                    channels.c.encryption.keyProvider = KEYFILE; channels.c.encryption.keyProvider.keyStoreFile = store.keys";
    fs::write(
        dir.path().join("conf"),
        String::from_iter(settings.split("; ").map(|it| format!("a1.{it}\n"))),
    )
    .unwrap();
    let before = contents(dir.path());
    expect(&dir, "export q", 2, "`key-1`, which is not among those given");
    expect(&dir, "export q --key-store store.p12", 2, "with --password-file");
    expect(&dir, "drop -f conf --all --apply", 2, "with --save");
    expect(&dir, "stat q", 0, "keys        key-1 (active)");
    for name in ["-f conf", "q -f conf", "q --key-store store.keys"] {
        fixture.assert_delivered(&parse_events(run(&dir, &format!("export {name}"), 0).as_bytes()));
    }
    assert!(contents(dir.path()) == before);

    run(&dir, "move -f conf --to q/data/dead-letters/sink-k1 --seq 0-1 --create --apply", 0);
    expect(&dir, "move q/data/dead-letters/sink-k1 -f conf --to-channel c --apply", 0, "Moved 2 events");
    fs::write(dir.path().join("other.keys"), format!("other = {}", "ab".repeat(32))).unwrap();
    run(&dir, "move -f conf --to other --to-key-store other.keys --create --apply", 0);
    assert_eq!(json(&dir, "stat other", 0)["active_key"], "other");

    fs::remove_file(dir.path().join("store.keys")).unwrap();
    expect(&dir, "verify -f conf", 0, "Clean");
    expect(&dir, "import -f conf -i lines --again", 2, "cannot read the key store");
}
