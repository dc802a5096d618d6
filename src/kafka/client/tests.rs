use super::*;

fn client(role: Role, lines: &[(&str, &str)]) -> (Result<Client, String>, Vec<String>) {
    let prefix = if role == Role::Producer { "kafka.producer" } else { "kafka.consumer" };
    let context = Context::from_pairs(lines.iter().map(|(key, value)| (format!("{prefix}.{key}"), *value)));
    let table = Table(lines.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
    let client = Client::new(&context, role, &Servers("broker.invalid:1".into()), table, &[]);
    let warnings = context.take_warnings().into_iter().map(|warning| warning.message).collect();
    (client.map_err(|error| error.message), warnings)
}

fn accepted(role: Role, lines: &[(&str, &str)]) -> Client {
    let (client, warnings) = client(role, lines);
    assert_eq!(warnings, [""; 0]);
    client.unwrap()
}

fn refusal(lines: &[(&str, &str)]) -> String {
    client(Role::Producer, lines).0.err().expect("a refusal")
}

#[test]
fn defaults_lose_and_skip_nothing() {
    let producer = accepted(Role::Producer, &[]);
    assert_eq!((producer.get("acks"), producer.get("enable.idempotence")), ("all", "true"));
    let consumer = accepted(Role::Consumer, &[]);
    assert_eq!(
        (consumer.get("auto.offset.reset"), consumer.get("enable.auto.commit")),
        ("earliest", "false")
    );
}

#[test]
fn weaker_acks_are_honoured_and_shown_in_the_guarantee() {
    for key in ["acks", "request.required.acks"] {
        let producer = accepted(Role::Producer, &[(key, "1")]);
        assert_eq!((producer.get("acks"), producer.get("enable.idempotence")), ("1", ""));
        assert!(matches!(producer.guarantee(""), Guarantee::CanLose(_)));
    }
    assert!(refusal(&[("acks", "1"), ("enable.idempotence", "true")]).contains("needs `acks` = all"));
}

#[test]
fn java_names_and_values_are_translated() {
    let assignors = "org.apache.kafka.clients.consumer.RangeAssignor, \
                     org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    for (role, java, ours) in [
        (Role::Producer, ("max.request.size", "5000"), ("message.max.bytes", "5000")),
        (Role::Producer, ("send.buffer.bytes", "-1"), ("socket.send.buffer.bytes", "0")),
        (Role::Producer, ("linger.ms", "1000"), ("linger.ms", "5")),
        (Role::Producer, ("compression.type", "zstd"), ("compression.type", "zstd")),
        (Role::Consumer, ("fetch.max.wait.ms", "7"), ("fetch.wait.max.ms", "7")),
        (Role::Consumer, ("auto.offset.reset", "none"), ("auto.offset.reset", "error")),
        (
            Role::Consumer,
            ("partition.assignment.strategy", assignors),
            ("partition.assignment.strategy", "range"),
        ),
    ] {
        assert_eq!(accepted(role, &[java]).get(ours.0), ours.1, "{java:?}");
    }
}

#[test]
fn automatic_commits_and_unknown_settings_only_warn() {
    let (consumer, warnings) = client(Role::Consumer, &[("enable.auto.commit", "true"), ("timeout.ms", "1")]);
    assert_eq!(consumer.unwrap().get("enable.auto.commit"), "false");
    assert_eq!(warnings.len(), 2, "{warnings:?}");
}

#[test]
fn java_classes_and_bad_values_are_refused() {
    for line in [
        ("partitioner.class", "com.example.ByUser"),
        ("value.serializer", "com.example.Encrypting"),
        ("compression.type", "rar"),
        ("security.protocol", "TLS"),
    ] {
        assert!(refusal(&[line]).starts_with(&format!("kafka.producer.{}: ", line.0)));
    }
}

#[test]
fn a_login_comes_from_the_jaas_entry() {
    let entry =
        r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="u" password="p";"#;
    let lines = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "SCRAM-SHA-512"),
        ("sasl.jaas.config", entry),
    ];
    let producer = accepted(Role::Producer, &lines);
    assert_eq!((producer.get("sasl.username"), producer.get("sasl.password")), ("u", "p"));
}

#[test]
fn security_that_cannot_be_honoured_is_refused_without_showing_secrets() {
    let (sasl, plain) = (("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"));
    let tls = ("security.protocol", "SSL");
    for (lines, expected) in [
        (&[sasl][..], "Kerberos"),
        (&[sasl, ("sasl.mechanism", "OAUTHBEARER")], "not supported"),
        (&[sasl, plain], "must be set"),
        (&[sasl, plain, ("sasl.jaas.config", "PlainLoginModule required password=\"hunter2;")], "not closed"),
        (&[sasl, plain, ("sasl.jaas.config", "Custom required password=hunter2;")], "only Kafka's"),
        (&[tls, ("ssl.enabled.protocols", "TLSv1.3")], "at the broker"),
        (&[tls, ("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384")], "OpenSSL"),
        (&[tls, ("ssl.engine.factory.class", "hunter2")], "cannot be honoured"),
    ] {
        let refusal = refusal(lines);
        assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_store_or_login_that_would_go_unused_is_refused_unless_the_protocol_was_chosen() {
    let store = ("ssl.truststore.location", "trust.jks");
    assert!(refusal(&[store]).contains("nothing is encrypted"));
    assert!(refusal(&[("sasl.mechanism", "PLAIN")]).contains("nobody logs in"));
    let (chosen, warnings) = client(Role::Producer, &[store, ("security.protocol", "PLAINTEXT")]);
    assert!(chosen.is_ok() && warnings[0].contains("nothing is encrypted"), "{warnings:?}");
}

#[test]
fn the_ends_of_javas_ranges_are_accepted() {
    let (int, long) = ("2147483647", "9223372036854775807");
    let both = [
        ("connections.max.idle.ms", "-1", long),
        ("metadata.max.age.ms", "0", long),
        ("metadata.recovery.rebootstrap.trigger.ms", "0", long),
        ("receive.buffer.bytes", "-1", int),
        ("reconnect.backoff.max.ms", "0", long),
        ("reconnect.backoff.ms", "0", long),
        ("request.timeout.ms", "0", int),
        ("retry.backoff.max.ms", "0", long),
        ("retry.backoff.ms", "0", long),
        ("send.buffer.bytes", "-1", int),
        ("socket.connection.setup.timeout.ms", "0", long),
    ];
    let producer = [
        ("batch.size", "0", int),
        ("delivery.timeout.ms", "30005", int),
        ("linger.ms", "0", long),
        ("max.in.flight.requests.per.connection", "1", int),
        ("max.request.size", "0", int),
        ("retries", "0", int),
    ];
    let consumer = [
        ("fetch.max.bytes", "0", int),
        ("fetch.max.wait.ms", "0", int),
        ("fetch.min.bytes", "0", int),
        ("heartbeat.interval.ms", "0", "44999"),
        ("max.partition.fetch.bytes", "0", int),
        ("max.poll.interval.ms", "1", int),
        ("session.timeout.ms", "3001", int),
    ];
    for (role, own) in [(Role::Producer, &producer[..]), (Role::Consumer, &consumer)] {
        for (key, least, most) in both.iter().chain(own) {
            accepted(role, &[(key, least)]);
            accepted(role, &[(key, most)]);
        }
    }
    for (level, ours) in [("22", "12"), ("-5", "1")] {
        let lines = [("compression.type", "zstd"), ("compression.zstd.level", level)];
        assert_eq!(accepted(Role::Producer, &lines).get("compression.level"), ours);
    }
}

#[test]
fn timers_that_are_unset_make_room_for_those_that_are_set() {
    for (set, other, expected) in [
        (("reconnect.backoff.ms", "5000"), "reconnect.backoff.max.ms", "5000"),
        (("reconnect.backoff.max.ms", "20"), "reconnect.backoff.ms", "20"),
        (("max.poll.interval.ms", "8000"), "max.poll.interval.ms", "10000"),
        (("session.timeout.ms", "600000"), "max.poll.interval.ms", "600000"),
        (("session.timeout.ms", "3000"), "heartbeat.interval.ms", "1000"),
        (("heartbeat.interval.ms", "15000"), "session.timeout.ms", "45000"),
    ] {
        assert_eq!(accepted(Role::Consumer, &[set]).get(other), expected, "{set:?}");
    }
}

#[test]
fn what_could_only_fail_once_started_is_refused() {
    let tls = ("security.protocol", "SSL");
    for (role, lines) in [
        (Role::Consumer, &[("heartbeat.interval.ms", "9000"), ("session.timeout.ms", "9000")][..]),
        (Role::Consumer, &[("session.timeout.ms", "9000"), ("group.protocol", "consumer")]),
        (Role::Producer, &[("delivery.timeout.ms", "1")]),
        (Role::Producer, &[("acks", "2")]),
        (Role::Producer, &[("topic.acks", "2")]),
        (Role::Producer, &[("test.mock.num.brokers", "1")]),
        (Role::Producer, &[("ssl.cipher.suites", "NONE-SUCH"), tls]),
    ] {
        let refusal = client(role, lines).0.err().unwrap_or_else(|| panic!("{lines:?} was accepted"));
        assert!(refusal.contains(&format!(".{}: ", lines[0].0)), "{refusal}");
    }
}

#[test]
fn brokers_are_hosts_and_ports() {
    assert_eq!(Servers::parse("SSL://a:1, [::1]:2,").unwrap().0, "a:1,[::1]:2");
    for text in ["a", "a:1 b:2", "a:1;b:2", "a:1 # main", ",", "\"a:1\""] {
        assert!(Servers::parse(text).is_err(), "{text}");
    }
}

#[test]
fn zookeeper_alone_and_misplaced_security_say_what_to_set() {
    let check = |key| Servers::check_keys(&Context::from_pairs([(key, "x")]), &["kafka.consumer."]);
    assert!(check("zookeeperConnect").unwrap_err().message.contains("set `kafka.bootstrap.servers`"));
    assert!(check("kafka.security.protocol").unwrap_err().message.contains("under `kafka.consumer.`"));
    assert_eq!(check("kafka.consumer.security.protocol"), Ok(()));
}
