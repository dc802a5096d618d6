//! Real agents joined by Avro, each killed in turn while events flow. No acknowledged event may be lost.
//!
//! `LOGCHUTE_KILL_ROUNDS` sets how many times each is killed.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::{
    Agent, agent_config, batch, client, count_from_env, free_port, named_file_channel, read_output, text,
    wait_until,
};

const BATCH: usize = 20;

struct Node {
    port: u16,
    config: String,
    agent: Option<Agent>,
    dir: TempDir,
}

impl Node {
    fn new(next: &[&Node], extra: &str) -> Self {
        let (port, next) = (free_port(), next.iter().map(|node| node.port).collect::<Vec<_>>());
        let mut node = Self {
            port,
            config: agent_config(port, &next, extra),
            agent: None,
            dir: tempfile::tempdir().unwrap(),
        };
        node.start();
        node
    }

    fn start(&mut self) {
        self.agent = Some(Agent::start(self.dir.path(), &self.config).ready());
    }

    fn stored(&self) -> BTreeSet<String> {
        text(read_output(&self.dir.path().join("out"))).lines().map(str::to_owned).collect()
    }
}

/// Sends numbered events to one port, each batch until it is acknowledged.
struct Producer {
    port: u16,
    acknowledged: AtomicUsize,
}

impl Producer {
    fn body(&self, number: usize) -> String {
        format!("{} {number}", self.port)
    }

    fn run(&self, done: &AtomicBool) {
        let mut client = client(&format!("hostname = 127.0.0.1; port = {}", self.port));
        while !done.load(Ordering::SeqCst) {
            let first = self.acknowledged.load(Ordering::SeqCst);
            if client.append_batch(&batch((first..first + BATCH).map(|number| self.body(number)))).is_ok() {
                self.acknowledged.fetch_add(BATCH, Ordering::SeqCst);
            }
            // This only paces the load.
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn wait_for_progress(&self) {
        let before = self.acknowledged.load(Ordering::SeqCst);
        wait_until("more is acknowledged", || self.acknowledged.load(Ordering::SeqCst) > before + 2 * BATCH);
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Feeds the first `entries` nodes, kills and restarts each node, and returns what was acknowledged.
/// `while_down` runs while the node of that index is dead.
fn kill_each(nodes: &mut [Node], entries: usize, while_down: impl Fn(usize, &[Node])) -> BTreeSet<String> {
    let rounds = count_from_env("LOGCHUTE_KILL_ROUNDS", 1);
    let producer = |node: &Node| Producer { port: node.port, acknowledged: AtomicUsize::new(0) };
    let (producers, done) =
        (nodes[..entries].iter().map(producer).collect::<Vec<_>>(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _finish = SetOnDrop(&done);
        producers.iter().for_each(|producer| drop(scope.spawn(|| producer.run(&done))));
        for victim in (0..nodes.len()).cycle().take(rounds * nodes.len()) {
            producers.iter().for_each(Producer::wait_for_progress);
            nodes[victim].agent.take().unwrap().kill();
            producers
                .iter()
                .filter(|producer| producer.port != nodes[victim].port)
                .for_each(Producer::wait_for_progress);
            while_down(victim, nodes);
            nodes[victim].start();
        }
        producers.iter().for_each(Producer::wait_for_progress);
    });
    let bodies = |producer: &Producer| {
        (0..producer.acknowledged.load(Ordering::SeqCst)).map(|n| producer.body(n)).collect::<Vec<_>>()
    };
    producers.iter().flat_map(bodies).collect()
}

#[track_caller]
fn assert_arrives(acknowledged: &BTreeSet<String>, ends: &[Node]) {
    let stored = || ends.iter().flat_map(Node::stored).collect::<BTreeSet<_>>();
    wait_until("every acknowledged event is stored", || acknowledged.is_subset(&stored()));
    assert_eq!(&stored(), acknowledged);
}

#[test]
fn multi_hop() {
    let end = Node::new(&[], "a1.sources.r1.compression-type = deflate");
    let middle = Node::new(&[&end], "a1.sinks.k0.compression-type = deflate\na1.sources.r1.type = thrift");
    let mut nodes = [Node::new(&[&middle], "a1.sinks.k0.type = thrift"), middle, end];
    assert_arrives(&kill_each(&mut nodes, 1, |_, _| {}), &nodes[2..]);
}

#[test]
fn many_to_one() {
    let end = Node::new(&[], "");
    let mut nodes = [Node::new(&[&end], ""), Node::new(&[&end], ""), end];
    assert_arrives(&kill_each(&mut nodes, 2, |_, _| {}), &nodes[2..]);
}

#[test]
fn fan_out() {
    let [left, right] = [(); 2].map(|()| Node::new(&[], ""));
    let both =
        "a1.channels = c0 c1\na1.sources.r1.channels = c0 c1\na1.sinks = k0 k1\na1.sinks.k1.channel = c1\n";
    let mut nodes = [Node::new(&[&left, &right], &(named_file_channel("c1") + both)), left, right];
    let acknowledged = kill_each(&mut nodes, 1, |_, _| {});
    nodes[1..].chunks(1).for_each(|end| assert_arrives(&acknowledged, end));
}

#[test]
fn failover() {
    let [main, spare] = [(); 2].map(|()| Node::new(&[], ""));
    let group = "a1.sinks = k0 k1\na1.sinkgroups = g\na1.sinkgroups.g.sinks = k0 k1\n\
                 a1.sinkgroups.g.processor.type = failover\na1.sinkgroups.g.processor.maxpenalty = 20\n\
                 a1.sinkgroups.g.processor.priority.k0 = 2\na1.sinkgroups.g.processor.priority.k1 = 1";
    let mut nodes = [Node::new(&[&main, &spare], group), main, spare];
    let acknowledged = kill_each(&mut nodes, 1, |victim, nodes| {
        if victim > 0 {
            let (other, before) = (&nodes[3 - victim], nodes[3 - victim].stored().len());
            wait_until("the other collector takes over", || other.stored().len() > before);
        }
    });
    assert_arrives(&acknowledged, &nodes[1..]);
}

#[test]
fn a_full_next_hop_causes_no_duplicates() {
    let small = "a1.channels.c0.capacity = 30\na1.channels.c0.transactionCapacity = 20\na1.channels.c0.keep-alive = 0";
    let mut end = Node::new(&[], &format!("{small}\na1.sinks ="));
    let first = Node::new(&[&end], "");
    let lines: Vec<String> = (0..200).map(|n| format!("{n}\n")).collect();
    let bodies = lines.iter().map(|line| line.trim_end());
    client(&format!("hostname = 127.0.0.1; port = {}", first.port)).append_batch(&batch(bodies)).unwrap();
    first.agent.as_ref().unwrap().wait_for_log("channel is full");
    end.agent.take().unwrap().stop();
    end.config = agent_config(end.port, &[], small);
    end.start();
    wait_until("all are stored", || end.stored().len() == lines.len());
    assert_eq!(text(read_output(&end.dir.path().join("out"))), lines.concat());
}
