//! Brokers on loopback, with a listener for each kind of security.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    JavaPeer, STORE_PASSWORD, component, file_channel, file_sink, free_address, lasting_dir, make_store,
};

/// The broker that no test kills.
pub static BROKER: LazyLock<Broker> = LazyLock::new(|| Broker::start("kafka"));
/// The broker that tests kill and freeze, one at a time.
pub static VICTIM: LazyLock<Mutex<Broker>> = LazyLock::new(|| Mutex::new(Broker::start("kafka-victim")));

pub struct Broker {
    /// Holds `server.p12` and `client.jks`, each of which trusts the other.
    pub dir: PathBuf,
    pub plain: String,
    /// Asks for a client certificate.
    pub tls: String,
    /// PLAIN for `pat` and SCRAM-SHA-512 for `sam`, over TLS. The password is `secret`.
    pub sasl: String,
    home: PathBuf,
    peer: Mutex<JavaPeer>,
}

/// What reads a topic.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    Source,
    Channel,
}

pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

impl Broker {
    pub fn start(name: &str) -> Self {
        let [broker] = Self::start_cluster(name);
        broker
    }

    /// Brokers with the ids 1 to `N`. Each is also a controller, and has a copy of every partition.
    pub fn start_cluster<const N: usize>(name: &str) -> [Self; N] {
        let stores = lasting_dir(name);
        ["server.p12", "client.jks"].into_iter().for_each(|store| make_store(&stores, store));
        let (stores, controllers) = (&stores, &[(); N].map(|()| free_address()));
        // None is up until most are.
        std::thread::scope(|scope| {
            let starts = std::array::from_fn(|index| {
                scope.spawn(move || Self::start_node(stores, index + 1, controllers))
            });
            starts.map(|start| start.join().unwrap())
        })
    }

    fn start_node(stores: &Path, id: usize, controllers: &[String]) -> Self {
        let (dir, home) = (stores.to_owned(), stores.join(id.to_string()));
        std::fs::create_dir(&home).unwrap();
        let ([plain, tls, sasl], controller) = ([(); 3].map(|()| free_address()), &controllers[id - 1]);
        let voters = Vec::from_iter((1..).zip(controllers).map(|(id, at)| format!("{id}@{at}"))).join(",");
        let (copies, majority) = (controllers.len(), controllers.len() / 2 + 1);
        // Controllers with access rules would refuse each other's first votes.
        let authorizer =
            if copies == 1 { "org.apache.kafka.metadata.authorizer.StandardAuthorizer" } else { "" };
        let module = "org.apache.kafka.common.security";
        let properties = format!(
            "process.roles=broker,controller
            node.id={id}
            log.dirs=logs
            controller.quorum.voters={voters}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl},CONTROLLER://{controller}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
            auto.create.topics.enable=false
            default.replication.factor={copies}
            min.insync.replicas={majority}
            offsets.topic.replication.factor={copies}
            transaction.state.log.replication.factor={copies}
            transaction.state.log.min.isr={majority}
            transaction.state.log.num.partitions=1
            authorizer.class.name={authorizer}
            allow.everyone.if.no.acl.found=true
            offsets.topic.num.partitions=1
            group.initial.rebalance.delay.ms=0
            group.min.session.timeout.ms=1000
            log.retention.ms=-1
            log.cleaner.dedupe.buffer.size=2000000
            ssl.keystore.location=../server.p12
            ssl.keystore.type=PKCS12
            ssl.keystore.password={STORE_PASSWORD}
            ssl.truststore.location=../client.jks
            ssl.truststore.password={STORE_PASSWORD}
            ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_pat=secret;
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"
        );
        std::fs::write(home.join("server.properties"), properties).unwrap();
        let peer = Mutex::new(JavaPeer::start(&home, "KafkaPeer", std::slice::from_ref(&plain)));
        Self { dir, plain, tls, sasl, home, peer }
    }

    pub fn kill(&self) {
        self.peer.lock().kill();
    }

    pub fn restart(&self) {
        *self.peer.lock() = JavaPeer::start(&self.home, "KafkaPeer", std::slice::from_ref(&self.plain));
    }

    /// Has it keep its connections and answer nothing, until the result is dropped.
    pub fn freeze(&self) -> Frozen {
        let pid = Pid::from_raw(self.ask("pid -")[0].parse().unwrap()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Frozen(pid)
    }

    /// See KafkaPeer.java for the orders.
    pub fn ask(&self, order: &str) -> Vec<String> {
        self.peer.lock().ask(order)
    }

    pub fn produce(&self, topic: &str, numbers: Range<u64>) {
        self.ask(&format!("produce {topic} {} {} bare", numbers.start, numbers.end));
    }

    /// Deletes the topic, and makes one of the same name with these records.
    pub fn make_anew(&self, topic: &str, numbers: Range<u64>) {
        self.ask(&format!("delete {topic}"));
        self.ask(&format!("create {topic} 1"));
        self.produce(topic, numbers);
    }

    pub fn bodies(&self, topic: &str) -> Vec<String> {
        self.ask(&format!("read {topic} body"))
    }

    pub fn count(&self, topic: &str) -> u64 {
        self.ask(&format!("count {topic}"))[0].parse().unwrap()
    }

    /// The sum of the group's offsets.
    pub fn committed(&self, group: &str) -> u64 {
        self.ask(&format!("committed {group}"))[0].parse().unwrap()
    }

    /// The settings of a sink for the topic.
    pub fn sink(&self, topic: &str) -> String {
        format!("type = kafka\nkafka.bootstrap.servers = {}\nkafka.topic = {topic}\n", self.plain)
    }

    /// The settings of a channel on the topic, in the group of that name, which soon misses a member.
    pub fn channel(&self, topic: &str) -> String {
        let timing = "kafka.consumer.session.timeout.ms = 6000\nkafka.consumer.heartbeat.interval.ms = 200";
        format!("{}kafka.consumer.group.id = {topic}\n{timing}\n", self.sink(topic))
    }

    /// The settings of a source, likewise.
    pub fn source(&self, topic: &str) -> String {
        self.channel(topic).replace("kafka.topic =", "kafka.topics =")
    }

    /// A flow from the topic to `file_sink`, with further settings for what reads the topic.
    pub fn flow(&self, reader: Reader, topic: &str, more: &str) -> String {
        let start = match reader {
            Reader::Source => component("sources.r1", &(self.source(topic) + more)) + &file_channel(),
            Reader::Channel => {
                component("channels.c1", &(self.channel(topic) + "parseAsFlumeEvent = false\n" + more))
            }
        };
        start + &file_sink("")
    }
}
