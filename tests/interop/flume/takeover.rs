//! Starting in the directories of a real Flume.

use logchute::channel::file::Options;
use logchute::inspect::Inspector;
use logchute::internals::open_with_takeover;

use crate::peers::Peer;
use crate::support::{Agent, Sender, batch, command, component, file_channel, free_port, java};
use crate::support::{file_sink, run_logchute, succeed, wait_for_port, wait_until};

#[test]
fn a_running_flume_is_noticed_and_a_killed_one_is_taken_over() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let (root, options) = (dir.path().display(), Options::new(dir.path()));
    let channel = format!(
        "a1.channels = c\na1.channels.c.type = file\na1.channels.c.capacity = 10000\n\
         a1.channels.c.checkpointDir = {root}/checkpoint\na1.channels.c.dataDirs = {root}/data\n"
    );
    let source = format!(
        "a1.sources = r\na1.sources.r.type = avro\na1.sources.r.channels = c\n\
         a1.sources.r.bind = 127.0.0.1\na1.sources.r.port = {port}\n"
    );
    let start_flume = || {
        let mut flume = java();
        flume.args("-Dlog4j2.level=INFO org.apache.flume.node.Application -n a1 -f peer.conf".split(' '));
        Peer::start(flume, &format!("{channel}{source}"))
    };
    let flume = start_flume();
    wait_for_port(port);
    let mut sender = Sender::new("avro", &format!("hostname = 127.0.0.1; port = {port}"));
    assert_eq!(sender.send(&batch(["one", "two"])).unwrap(), []);

    let locks = ["data", "checkpoint"].map(|name| dir.path().join(name).join("in_use.lock"));
    assert_eq!(options.fs.lock_holder(&locks[0]).unwrap(), None, "this Flume holds its lock after all");
    for deleted in [&[][..], &locks] {
        deleted.iter().for_each(|path| std::fs::remove_file(path).unwrap());
        let mut agent = Agent::start(dir.path(), &channel);
        assert!(!agent.exit_status().success());
        assert!(agent.log().contains("is locked by process") && !agent.log().contains("can be deleted"));
        assert!(
            Inspector::new(options.clone()).unwrap().stat().unwrap().locked_by.is_some_and(|pid| pid > 0)
        );
    }
    drop(flume);
    let ours = open_with_takeover(options.clone()).unwrap();
    assert_eq!(ours.len(), 2);

    // As Flume does when it exits.
    locks.iter().for_each(|path| std::fs::remove_file(path).unwrap());
    wait_until("the locks are back", || {
        locks.iter().all(|path| options.fs.lock_holder(path).unwrap().is_some())
    });
    let flume = start_flume();
    wait_until("Flume is kept out", || flume.log().contains("Cannot lock"));
}

#[test]
fn an_encrypted_backlog_is_taken_over_with_flumes_own_settings() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let root = dir.path().display();
    std::fs::write(dir.path().join("password"), "invented\n").unwrap();
    let keytool = "keytool -genseckey -alias key-0 -keyalg AES -keysize 256 -keystore store -storetype jceks \
                   -storepass invented -keypass invented";
    succeed(command(keytool).current_dir(&dir));
    let settings = format!(
        "type = file\ncapacity = 10000\ncheckpointDir = {root}/checkpoint\ndataDirs = {root}/data
         encryption.activeKey = key-0\nencryption.cipherProvider = AESCTRNOPADDING
         encryption.keyProvider = JCEKSFILE\nencryption.keyProvider.keys = key-0
         encryption.keyProvider.keyStoreFile = {root}/store
         encryption.keyProvider.keyStorePasswordFile = {root}/password"
    );
    let channel = component("channels.c1", &settings);
    let source = component("sources.r1", &format!("type = avro\nbind = 127.0.0.1\nport = {port}"));
    let mut flume = java();
    flume.args("org.apache.flume.node.Application -n a1 -f peer.conf".split(' '));
    let flume = Peer::start(flume, &format!("{channel}{source}"));
    wait_for_port(port);
    let mut sender = Sender::new("avro", &format!("hostname = 127.0.0.1; port = {port}"));
    assert_eq!(sender.send(&batch(["first-secret", "second-secret"])).unwrap(), []);
    drop(flume);

    let (code, said) = run_logchute(dir.path(), &(file_channel() + &file_sink("")), &["drain"]);
    assert!(code != 0 && said.contains("is an encrypted Flume log"), "{said}");
    let (code, said) = run_logchute(dir.path(), &(channel + &file_sink("")), &["drain"]);
    assert_eq!(code, 0, "{said}");
    let files = std::fs::read_dir(dir.path().join("out")).unwrap();
    let output: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert_eq!(output, "first-secret\nsecond-secret\n");
}
