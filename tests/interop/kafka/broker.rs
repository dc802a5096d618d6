//! A broker on loopback, with a listener for each kind of security.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::peer::{PASSWORD, Peer, lasting_dir, make_store};
use crate::support::free_port;

/// The broker that no test kills.
pub static BROKER: LazyLock<Broker> = LazyLock::new(|| Broker::start("kafka"));

pub struct Broker {
    /// Holds `server.p12` and `client.jks`, each of which trusts the other.
    pub dir: PathBuf,
    pub plain: String,
    /// Asks for a client certificate.
    pub tls: String,
    /// PLAIN for `pat` and SCRAM-SHA-512 for `sam`, over TLS. The password is `secret`.
    pub sasl: String,
    peer: Mutex<Peer>,
}

impl Broker {
    pub fn start(name: &str) -> Self {
        let dir = lasting_dir(name);
        ["server.p12", "client.jks"].into_iter().for_each(|store| make_store(&dir, store));
        let [plain, tls, sasl, controller] = [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
        let module = "org.apache.kafka.common.security";
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=logs
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl},CONTROLLER://{controller}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
            auto.create.topics.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            group.initial.rebalance.delay.ms=0
            group.min.session.timeout.ms=1000
            log.retention.ms=-1
            log.cleaner.dedupe.buffer.size=2000000
            ssl.keystore.location=server.p12
            ssl.keystore.type=PKCS12
            ssl.keystore.password={PASSWORD}
            ssl.truststore.location=client.jks
            ssl.truststore.password={PASSWORD}
            ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_pat=secret;
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"
        );
        std::fs::write(dir.join("server.properties"), properties).unwrap();
        let peer = Mutex::new(Peer::start(&dir, "KafkaPeer", std::slice::from_ref(&plain)));
        Self { dir, plain, tls, sasl, peer }
    }

    pub fn kill_and_restart(&self) {
        let mut peer = self.peer.lock();
        peer.kill();
        *peer = Peer::start(&self.dir, "KafkaPeer", std::slice::from_ref(&self.plain));
    }

    /// See KafkaPeer.java for the orders.
    pub fn ask(&self, order: &str) -> Vec<String> {
        self.peer.lock().ask(order)
    }

    pub fn produce(&self, topic: &str, numbers: Range<u64>) {
        self.ask(&format!("produce {topic} {} {} bare", numbers.start, numbers.end));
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
}
