//! The jms source against ActiveMQ Classic and Artemis, each fed by its own JMS client.

#[path = "../../support/mod.rs"]
mod support;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::{
    Agent, JavaPeer, STORE_PASSWORD, component, distinct, duplicates, file_channel, file_sink, free_address,
    lasting_dir, make_store, output, take_all,
};
use logchute::{Event, FileChannel};
use parking_lot::Mutex;

/// How many events pass while agent and broker are killed.
const EVENTS: u64 = 100_000;

struct Broker {
    dir: PathBuf,
    /// The product, and its addresses for its own protocol, AMQP and AMQP over TLS.
    arguments: Vec<String>,
    peer: JavaPeer,
}

impl Broker {
    fn start(product: &str) -> Mutex<Self> {
        let dir = lasting_dir(product);
        make_store(&dir, "server.p12");
        std::fs::write(dir.join("password"), "secret\r\n").unwrap();
        let addresses = (0..3).map(|_| free_address());
        let arguments = Vec::from_iter([product.to_owned()].into_iter().chain(addresses));
        Mutex::new(Self { peer: JavaPeer::start(&dir, "JmsPeer", &arguments), dir, arguments })
    }

    fn kill_and_restart(&mut self) {
        self.peer.kill();
        self.peer = JavaPeer::start(&self.dir, "JmsPeer", &self.arguments);
    }

    /// `destination` is `queue NAME` or `topic NAME`.
    fn send(&mut self, destination: &str, numbers: Range<u64>) {
        self.peer.ask(&format!("numbers {destination} {} {}", numbers.start, numbers.end));
    }

    fn is_drained(&mut self, queue: &str) -> bool {
        self.peer.ask(&format!("peek {queue}")) == ["none"]
    }

    /// Later settings win.
    fn source(&self, destination: &str, more: &str) -> String {
        let ((kind, name), address) = (destination.split_once(' ').unwrap(), &self.arguments[2]);
        let settings = format!(
            "type = jms
            providerURL = amqp://{address}
            destinationType = {kind}
            destinationName = {name}
            userName = pat
            passwordFile = {}/password
            {more}",
            self.dir.display()
        );
        component("sources.r1", &settings)
    }

    fn to_files(&self, destination: &str, more: &str) -> String {
        self.source(destination, more) + &file_channel() + &file_sink("")
    }
}

/// Runs each test on each product, one at a time.
macro_rules! on_both {
    ($($test:ident)+) => { on_both!(@ classic $($test)+); on_both!(@ artemis $($test)+); };
    (@ $product:ident $($test:ident)+) => {
        mod $product {
            use super::*;
            static BROKER: LazyLock<Mutex<Broker>> = LazyLock::new(|| Broker::start(stringify!($product)));
            $(#[test]
            fn $test() {
                super::$test(&mut BROKER.lock(), tempfile::tempdir().unwrap().path());
            })+
        }
    };
}

on_both! {
    nothing_is_lost_when_the_agent_and_then_the_broker_is_killed
    each_kind_of_message_keeps_its_content
    a_durable_subscription_outlasts_stops_and_kills
    a_subscription_that_a_jms_client_made_is_taken_over
    a_message_that_cannot_be_an_event_goes_to_the_dead_letters
    a_message_that_is_too_large_for_the_channel_holds_up_no_other
    what_a_passing_subscription_has_fetched_is_put_or_counted_at_a_stop
    nothing_is_acknowledged_while_it_is_only_in_memory
    tls_and_the_password_are_checked
}

fn nothing_is_lost_when_the_agent_and_then_the_broker_is_killed(broker: &mut Broker, dir: &Path) {
    let (queue, first) = ("queue numbers", EVENTS * 2 / 5);
    let config = broker.to_files(queue, "");
    broker.send(queue, 0..first);
    let agent = Agent::start(dir, &config);
    agent.wait_until("events arrive", || output(dir).len() > 2000);
    agent.kill();
    println!("killed the agent at {} of {first}", output(dir).len());
    broker.send(queue, first..first * 2);
    let agent = Agent::start(dir, &config);
    // In steps, so that a slow broker is not taken for a stall.
    let wait_for = |numbers: Range<u64>| {
        for count in numbers.step_by(10_000).map(|from| from + 10_000) {
            agent.wait_until(&format!("{count} have arrived"), || distinct(&output(dir)) >= count);
        }
    };
    wait_for(0..first);
    println!("killing the broker at about {} of {}", output(dir).len(), first * 2);
    broker.kill_and_restart();
    broker.send(queue, first * 2..EVENTS);
    wait_for(first..EVENTS);
    agent.wait_until("all are acknowledged", || broker.is_drained(queue));
    agent.stop();
    println!("jms source, {}: {} duplicates", broker.arguments[0], duplicates(&output(dir), EVENTS));
}

fn each_kind_of_message_keeps_its_content(broker: &mut Broker, dir: &Path) {
    let queue = "queue kinds";
    broker.peer.ask(&format!("kinds {queue}"));
    let agent = Agent::start(dir, &(broker.source(queue, "") + &file_channel()));
    let stored =
        || std::process::Command::new(env!("CARGO_BIN_EXE_channel-inspect")).arg("export").arg(dir).output();
    agent.wait_until("all are stored", || stored().unwrap().stdout.len() > 2_000_000);
    agent.stop();
    assert!(broker.is_drained(queue));

    let channel = FileChannel::open(dir).unwrap();
    let events: Vec<Event> = take_all(&channel).iter().map(|event| event.to_event()).collect();
    let [text, bytes, map, stream, empty, object, large] = &events[..] else {
        panic!("{} events", events.len())
    };
    let properties = ["host", "count", "load", "urgent"].map(|key| text.headers.get(key));
    assert_eq!(properties, ["é", "-7", "2.0", "true"].map(Some));
    let bodies: [&[u8]; 5] = ["café".as_bytes(), b"\0\xffx", br#"{"a":1,"b":"AQ=="}"#, br#"["s",0.1]"#, b""];
    assert_eq!([text, bytes, map, stream, empty].map(|event| &event.body[..]), bodies);
    assert!(object.body.starts_with(b"\xac\xed\0\x05t\0\x01o"), "Java's serialized form");
    assert!(large.body == [b'x'; 2_000_000]);
}

fn a_durable_subscription_outlasts_stops_and_kills(broker: &mut Broker, dir: &Path) {
    let more = "createDurableSubscription = true
        clientId = agent
        durableSubscriptionName = tens
        messageSelector = n = 0 OR n = 10 OR n = 20";
    let (topic, config) = ("topic news", broker.to_files("topic news", more));
    let agent = Agent::start(dir, &config);
    agent.wait_for_log("reading news");
    agent.stop();
    broker.send(topic, 0..10);
    let agent = Agent::start(dir, &config);
    agent.wait_until("the first arrives", || output(dir) == ["0"]);
    agent.kill();
    broker.send(topic, 10..30);
    let agent = Agent::start(dir, &config);
    agent.wait_until("the last arrives", || output(dir).contains(&"20".into()));
    let mut arrived = output(dir);
    arrived.dedup();
    assert_eq!(arrived, ["0", "10", "20"]);
}

fn a_subscription_that_a_jms_client_made_is_taken_over(broker: &mut Broker, dir: &Path) {
    let topic = "topic inherited";
    broker.peer.ask(&format!("subscribe {topic}"));
    broker.send(topic, 0..2);
    let more = "createDurableSubscription = true
        clientId = flume
        durableSubscriptionName = old
        messageSelector = n > 0";
    let agent = Agent::start(dir, &broker.to_files(topic, more));
    agent.wait_for_log("reading inherited");
    broker.send(topic, 2..3);
    agent.wait_until("the last arrives", || output(dir).contains(&"2".into()));
    assert_eq!(output(dir), ["1", "2"]);
}

fn a_message_that_cannot_be_an_event_goes_to_the_dead_letters(broker: &mut Broker, dir: &Path) {
    let queue = "queue accented";
    broker.peer.ask(&format!("kinds {queue}"));
    broker.send(queue, 7..8);
    let agent = Agent::start(dir, &broker.to_files(queue, "converter.charset = US-ASCII"));
    agent.wait_for_log("cannot be written in US-ASCII");
    agent.wait_until("the rest arrive", || output(dir).contains(&"7".into()));
    let dead = if broker.arguments[0] == "classic" { "queue ActiveMQ.DLQ" } else { "queue DLQ" };
    agent.wait_until("the broker has set it aside", || !broker.is_drained(dead));
}

fn a_message_that_is_too_large_for_the_channel_holds_up_no_other(broker: &mut Broker, dir: &Path) {
    let queue = "queue oversized";
    broker.peer.ask(&format!("kinds {queue}"));
    broker.send(queue, 7..8);
    // Every event gets a header of 600 KB, and the one whose body is all `x` gets two, which is past the limit.
    let filler = "y".repeat(600_000);
    let interceptors = format!(
        "interceptors = i1 i2 i3
        interceptors.i1.type = search_replace
        interceptors.i1.searchPattern = ^x+
        interceptors.i1.replaceString = {filler}
        interceptors.i2.type = regex_extractor
        interceptors.i2.regex = ^(y+)
        interceptors.i2.serializers = s1
        interceptors.i2.serializers.s1.name = copy
        interceptors.i3.type = static
        interceptors.i3.value = {filler}"
    );
    let agent = Agent::start(dir, &broker.to_files(queue, &interceptors));
    agent.wait_until("the rest arrive", || output(dir).contains(&"7".into()));
    agent.wait_until("all are settled", || broker.is_drained(queue));
    assert!(agent.stop().contains("bytes in an event's headers"));
}

fn what_a_passing_subscription_has_fetched_is_put_or_counted_at_a_stop(broker: &mut Broker, dir: &Path) {
    let topic = "topic passing";
    let channel =
        component("channels.c1", "type = memory\ncapacity = 10\ntransactionCapacity = 10\nkeep-alive = 0");
    let agent = Agent::start(dir, &(broker.source(topic, "batchSize = 1") + &channel));
    agent.wait_for_log("reading passing");
    broker.send(topic, 0..11);
    agent.wait_for_log("the channel is full");
    agent.signal(rustix::process::Signal::TERM);
    agent.wait_for_log("lost 1 messages of passing");
}

fn nothing_is_acknowledged_while_it_is_only_in_memory(broker: &mut Broker, dir: &Path) {
    let queue = "queue volatile";
    broker.send(queue, 0..1000);
    let channel = component("channels.c1", "type = memory\ncapacity = 100\nkeep-alive = 0");
    let without_sink = broker.source(queue, "batchSize = 10") + &channel;
    let agent = Agent::start(dir, &without_sink);
    agent.wait_for_log("the channel is full");
    agent.kill();
    let agent = Agent::start(dir, &(without_sink + &file_sink("")));
    agent.wait_until("all have arrived", || distinct(&output(dir)) == 1000);
    agent.stop();
    assert_eq!((duplicates(&output(dir), 1000), broker.is_drained(queue)), (0, true));
}

fn tls_and_the_password_are_checked(broker: &mut Broker, dir: &Path) {
    let queue = "queue secured";
    broker.send(queue, 0..1);
    let (store, url) =
        (broker.dir.join("server.p12"), format!("providerURL = amqps://{}", broker.arguments[3]));
    let trusting = |store: &Path| {
        format!("{url}\ntruststore = {}\ntruststore-password = {STORE_PASSWORD}", store.display())
    };
    make_store(dir, "other.jks");
    std::fs::write(dir.join("wrong"), "hunter2").unwrap();
    for (settings, failure) in [
        (trusting(&dir.join("other.jks")), "cannot speak TLS"),
        (trusting(&store) + "\npasswordFile = wrong", "cannot log in"),
    ] {
        let agent = Agent::start(dir, &broker.to_files(queue, &settings));
        agent.wait_for_log(failure);
        assert!(!agent.stop().contains("hunter2") && output(dir).is_empty());
    }
    let agent = Agent::start(dir, &broker.to_files(queue, &trusting(&store)));
    agent.wait_until("the event arrives", || output(dir) == ["0"]);
}
