//! Starting in the directories of a real Flume.

use logchute::channel::file::Options;
use logchute::inspect::Inspector;
use logchute::internals::open_with_takeover;

use crate::peers::Peer;
use crate::support::{Agent, Sender, batch, free_port, java, wait_for_port, wait_until};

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
