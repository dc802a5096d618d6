//! TLS and SASL, set up as for Java's client.

use logchute::Event;

use crate::broker::BROKER;
use crate::sink::{sink, write};
use crate::support::{Agent, STORE_PASSWORD, component, file_channel, file_sink, output, wait_until};

fn store(kind: &str, name: &str) -> String {
    format!(
        "ssl.{kind}.location = {}\nssl.{kind}.password = {STORE_PASSWORD}\n",
        BROKER.dir.join(name).display()
    )
}

fn mutual_tls(trusted: &str) -> String {
    format!("security.protocol = SSL\n{}{}", store("truststore", trusted), store("keystore", "client.jks"))
}

fn sasl(mechanism: &str) -> String {
    format!(
        "security.protocol = SASL_SSL\nsasl.mechanism = {mechanism}\n{}",
        store("truststore", "server.p12")
    )
}

fn entry(module: &str, user: &str, password: &str) -> String {
    format!("org.apache.kafka.common.security.{module} required username=\"{user}\" password=\"{password}\";")
}

fn plain(password: &str) -> String {
    format!("{}sasl.jaas.config = {}\n", sasl("PLAIN"), entry("plain.PlainLoginModule", "pat", password))
}

fn under(prefix: &str, settings: &str) -> String {
    settings.lines().map(|line| format!("kafka.{prefix}.{line}\n")).collect()
}

fn send(topic: &str, server: &str, security: &str) -> Result<Vec<usize>, String> {
    let settings = BROKER.sink(topic).replace(&BROKER.plain, server) + &under("producer", security);
    write(&mut sink(&settings), &[Event::new("secured")])
}

fn by_another_name() -> String {
    BROKER.tls.replace("127.0.0.1", "localhost")
}

#[test]
fn each_kind_of_login_works() {
    BROKER.ask("create secure 1");
    let scram =
        sasl("SCRAM-SHA-512") + "sasl.jaas.config = " + &entry("scram.ScramLoginModule", "sam", "secret");
    let unchecked =
        mutual_tls("server.p12") + "ssl.disableTLSHostnameVerification = true\nbroker.address.family = v4";
    for (server, security) in [
        (&BROKER.tls, mutual_tls("server.p12")),
        (&by_another_name(), unchecked),
        (&BROKER.sasl, plain("secret")),
        (&BROKER.sasl, scram),
    ] {
        assert_eq!(send("secure", server, &security), Ok(vec![]), "{security}");
    }
    assert_eq!(BROKER.count("secure"), 4);
}

#[test]
fn a_wrong_certificate_name_or_password_sends_nothing() {
    BROKER.ask("create guarded 1");
    for (server, security, cause) in [
        (&BROKER.tls, mutual_tls("client.jks"), "certificate verify failed"),
        (
            &by_another_name(),
            mutual_tls("server.p12") + "broker.address.family = v4\n",
            "certificate verify failed",
        ),
        (&BROKER.sasl, plain("hunter2"), "Authentication failed"),
    ] {
        // A busy machine may not get as far as the refusal at the first try.
        wait_until(cause, || {
            let error =
                send("guarded", server, &(security.clone() + "delivery.timeout.ms = 1500")).unwrap_err();
            assert!(!error.contains("hunter2"), "{error}");
            error.contains(cause)
        });
    }
    assert_eq!(BROKER.count("guarded"), 0);
}

#[test]
fn a_source_logs_in_from_a_jaas_file() {
    BROKER.ask("create jaas 1");
    BROKER.produce("jaas", 0..3);
    let dir = tempfile::tempdir().unwrap();
    let login = format!("KafkaClient {{\n  {}\n}};\n", entry("scram.ScramLoginModule", "sam", "secret"));
    std::fs::write(dir.path().join("jaas.conf"), login).unwrap();
    let source = BROKER.source("jaas").replace(&BROKER.plain, &BROKER.sasl)
        + &under("consumer", &sasl("SCRAM-SHA-512"));
    let config = component("sources.r1", &source) + &file_channel() + &file_sink("");
    let agent = Agent::start_with(dir.path(), &config, |command| {
        command.arg("-Djava.security.auth.login.config=jaas.conf");
    });
    agent.wait_until("the events arrive", || output(dir.path()) == ["0", "1", "2"]);
    assert!(!agent.stop().contains("secret"));
}
