//! TLS between our sinks and sources, with stores made by OpenSSL.

use std::path::Path;
use std::process::Command;

use logchute::config::Secret;
use logchute::tls::Store;

use crate::support::{
    Agent, Certificates, Listener, Sender, agent_config, assorted_events, batch, client, free_port,
    sink_error, source_error,
};

fn listen(stores: &Certificates, kind: &str, settings: &str) -> Listener {
    Listener::start(kind, &stores.settings(settings))
}

fn sink(stores: &Certificates, kind: &str, source: &Listener, settings: &str) -> Sender {
    let peer = match kind {
        "http" => format!(
            "endpoint = https://127.0.0.1:{}; connectTimeout = 120000; requestTimeout = 120000",
            source.port
        ),
        _ => format!("hostname = 127.0.0.1; port = {}", source.port),
    };
    Sender::new(kind, &format!("{peer}; {}", stores.settings(settings)))
}

#[test]
fn every_sink_reaches_its_source() {
    let (stores, events) = (Certificates::new(), assorted_events(20));
    let deflate = "compression-type = deflate";
    for (kind, both) in
        [("avro", ""), ("avro", deflate), ("thrift", ""), ("thrift", "include-protocols = TLSv1.2")]
    {
        let source = listen(&stores, kind, &format!("keystore = @server.pem; {both}"));
        sink(&stores, kind, &source, &format!("truststore = @ca.crt; {both}"))
            .send(&events.iter().collect())
            .unwrap();
        assert_eq!((source.events(), source.count("EventReadFail")), (events.clone(), 0), "{kind} {both}");
    }
    let source =
        listen(&stores, "http", "keystore = @server.crt; keystore-key = @server.key; handler = blob");
    sink(&stores, "http", &source, "truststore = @ca.crt").send(&batch(["a", "b"])).unwrap();
    assert_eq!(source.bodies(), ["a", "b"]);
}

#[test]
fn the_http_sink_hears_a_refusal_and_times_out_over_tls() {
    let stores = Certificates::new();
    let source =
        listen(&stores, "http", "keystore = @server.pem; handler = blob; handler.maxBlobLength = 600000");
    let bodies = [vec![b'x'; 8 << 20], vec![b'y'; 600_000]];
    let rejected = sink(&stores, "http", &source, "truststore = @ca.crt").send(&batch(bodies)).unwrap();
    assert!(matches!(&rejected[..], [(0, reason)] if reason.contains("413")), "{rejected:?}");
    assert!(source.bodies() == ["y".repeat(600_000)]);

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!(
        "endpoint = https://{}; connectTimeout = 50; truststore = @ca.crt",
        silent.local_addr().unwrap()
    );
    let outage = Sender::new("http", &stores.settings(&settings)).outage(&batch(["x"]));
    assert!(outage.contains("timeout"), "{outage}");
}

#[test]
fn the_server_is_verified_unless_that_is_switched_off() {
    let stores = Certificates::new();
    for (server, client, accepted) in [
        ("server", "", false),
        ("server", "truststore = @own.crt", false),
        ("own", "truststore = @ca.crt; verify-hostname = false", false),
        ("elsewhere", "truststore = @ca.crt", false),
        ("elsewhere", "truststore = @ca.crt; verify-hostname = false", true),
        ("own", "truststore = @own.crt", true),
        ("own", "trust-all-certs = true", true),
    ] {
        for (kind, handler) in [("avro", ""), ("http", "handler = blob")] {
            let source = listen(&stores, kind, &format!("keystore = @{server}.pem; {handler}"));
            let outcome =
                sink(&stores, kind, &source, client).send(&batch(["x"])).map_err(|error| error.to_string());
            assert_eq!(source.events().len(), usize::from(accepted), "{kind} {server} {client}: {outcome:?}");
            assert!(
                outcome.is_ok() == accepted && outcome.err().is_none_or(|why| why.contains("certificate"))
            );
        }
    }
}

#[test]
fn a_trust_store_on_the_source_demands_client_certificates() {
    let stores = Certificates::new();
    for (trusted, client, accepted) in [
        ("ca", "", false),
        ("ca", "keystore = @own.pem", false),
        ("ca", "keystore = @client.pem", true),
        ("own", "keystore = @own.pem", true),
    ] {
        for (kind, handler) in [("avro", ""), ("thrift", ""), ("http", "handler = blob")] {
            let source = listen(
                &stores,
                kind,
                &format!("keystore = @server.pem; truststore = @{trusted}.crt; {handler}"),
            );
            let outcome =
                sink(&stores, kind, &source, &format!("truststore = @ca.crt; {client}")).send(&batch(["x"]));
            assert_eq!(
                (outcome.is_ok(), source.events().len()),
                (accepted, accepted.into()),
                "{kind} {client}"
            );
        }
    }
}

#[test]
fn neither_end_falls_back_to_plain_text() {
    let stores = Certificates::new();
    let (secure, plain) = (listen(&stores, "avro", "keystore = @server.pem"), Listener::start("avro", ""));
    assert!(secure.client("").append_batch(&batch(["x"])).is_err());
    sink(&stores, "avro", &plain, "truststore = @ca.crt").outage(&batch(["x"]));
    assert_eq!((secure.events(), plain.events()), (vec![], vec![]));
}

#[test]
fn protocols_and_cipher_suites_can_be_narrowed() {
    let stores = Certificates::new();
    let source =
        listen(&stores, "avro", "keystore = @server.pem; include-cipher-suites = TLS_AES_128_GCM_SHA256");
    let send = |settings| {
        sink(&stores, "avro", &source, &format!("truststore = @ca.crt; {settings}")).send(&batch(["x"]))
    };
    assert!(send("exclude-protocols = SSLv3 TLSv1.2").is_ok());
    assert!(send("exclude-protocols = TLSv1.3").is_err());
    assert!(send("exclude-cipher-suites = TLS_AES_128_GCM_SHA256").is_err());
    assert!(
        sink_error("avro", "hostname = h; port = 1; ssl = true; include-protocols = TLSv1")
            .contains("TLSv1.2")
    );
}

#[test]
fn every_format_gives_the_same_key_and_certificates() {
    let stores = Certificates::new();
    stores.openssl("pkcs12 -export -in server.pem -certfile ca.crt -passout pass:sésame -out server.p12");
    stores.openssl("pkcs12 -export -nokeys -in ca.crt -passout pass: -out ca.p12");
    stores.openssl("x509 -in ca.crt -outform der -out ca.der");
    let read = |name| std::fs::read_to_string(stores.path(name)).unwrap();
    std::fs::write(stores.path("saved.crt"), format!("\u{feff}{}", read("ca.crt").replace('\n', "\r\n")))
        .unwrap();

    let identity = Store::new(stores.path("server.p12"), Some(Secret("sésame".into()))).identity().unwrap();
    assert_eq!(
        (identity.key_pem().0, identity.chain_pem()),
        (read("server.key"), read("server.crt") + &read("ca.crt"))
    );
    for name in ["ca.p12", "ca.der", "saved.crt"] {
        let certificates = Store::new(stores.path(name), None).certificates().unwrap();
        assert_eq!(logchute::internals::tls::certificates_to_pem(&certificates), read("ca.crt"), "{name}");
    }
}

#[test]
fn a_store_that_cannot_be_used_is_explained() {
    let stores = Certificates::new();
    stores.openssl("pkcs12 -export -in server.pem -passout pass:right -out server.p12");
    stores.openssl("pkey -in server.key -aes128 -passout pass:right -out locked.key");
    let damaged_jks =
        [[0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1].as_slice(), &[0; 14], &[0xff; 4]]
            .concat();
    std::fs::write(stores.path("damaged.jks"), damaged_jks).unwrap();
    for (settings, cause) in [
        ("", "keystore: must be set"),
        ("keystore = @server.p12; keystore-password = hunter2", "password is wrong"),
        ("keystore = @server.crt", "no private key"),
        ("keystore = @server.key", "no certificate"),
        ("keystore = @damaged.jks", "not a valid JKS"),
        ("keystore = @server.crt; keystore-key = @own.key", "certificate for that key"),
        ("keystore = @server.crt; keystore-key = @locked.key", "encrypted PEM key"),
        ("keystore = @server.pem; client-auth = true", "truststore: must be set"),
    ] {
        let error =
            source_error("avro", &format!("bind = localhost; port = 1; {}", stores.settings(settings)));
        assert!(error.contains(cause) && !error.contains("hunter2"), "{settings}: {error}");
    }
}

#[test]
fn flumes_global_settings_stand_in() {
    let (stores, port) = (Certificates::new(), free_port());
    let config = agent_config(port, &[], "a1.sources.r1.ssl = true");
    let start = |dir: &Path, option: Option<&str>, variable: &str| {
        let adjust = |command: &mut Command| {
            command.args(option).env("FLUME_SSL_KEYSTORE_PATH", variable);
        };
        let agent = Agent::start_with(dir, &config, adjust).ready();
        let settings = stores.settings(&format!("hostname = 127.0.0.1; port = {port}; truststore = @ca.crt"));
        client(&settings).append_batch(&batch(["x"])).unwrap();
        agent.stop();
    };
    start(stores.dir(), None, "server.pem");
    start(stores.dir(), Some("-Djavax.net.ssl.keyStore=server.pem"), "own.pem");
}

#[test]
fn a_refresh_renews_the_certificate_and_keeps_the_connections() {
    let stores = Certificates::new();
    std::fs::copy(stores.path("own.pem"), stores.path("current.pem")).unwrap();
    let mut source = listen(&stores, "avro", "keystore = @current.pem");
    let mut connected = sink(&stores, "avro", &source, "truststore = @own.crt");
    connected.send(&batch(["a"])).unwrap();

    std::fs::write(stores.path("current.pem"), "half written").unwrap();
    source.source.refresh().unwrap_err();
    sink(&stores, "avro", &source, "truststore = @own.crt").send(&batch(["b"])).unwrap();

    std::fs::copy(stores.path("server.pem"), stores.path("current.pem")).unwrap();
    source.source.refresh().unwrap();
    sink(&stores, "avro", &source, "truststore = @ca.crt").send(&batch(["c"])).unwrap();
    connected.send(&batch(["d"])).unwrap();
    assert_eq!(source.bodies(), ["a", "b", "c", "d"]);
}
