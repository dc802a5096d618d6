//! Java programs that send to a source: Flume's SDK and command line, and Log4j.

use std::fs;

use logchute::Event;

use crate::peers::{tls_client, tls_server};
use crate::support::{Listener, free_port, java, succeed, succeed_with_input};

fn sdk_events() -> Vec<Event> {
    (0..=250).map(|n| Event::new(format!("event {n}")).with_header("city", "Zürich")).collect()
}

fn one_host(source: &Listener, settings: &str) -> String {
    format!("hosts = h; hosts.h = 127.0.0.1:{}; {settings}", source.port)
}

#[test]
fn the_sdks_clients_deliver() {
    let (deflate, thrift) = ("compression-type = deflate", "client.type = thrift");
    let clients = [
        ("avro", String::new(), String::new()),
        ("avro", deflate.to_owned(), deflate.to_owned()),
        ("avro", tls_server("pem"), tls_client("p12")),
        ("thrift", String::new(), thrift.to_owned()),
        ("thrift", tls_server("p12"), format!("{thrift}; {}", tls_client("jks"))),
    ];
    let sources = clients.each_ref().map(|(kind, settings, _)| Listener::start(kind, settings));
    let settings = clients.iter().zip(&sources).map(|((.., settings), source)| one_host(source, settings));
    assert_eq!(succeed(java().arg("Senders").args(settings)), "delivered\n".repeat(clients.len()));
    for (source, client) in sources.iter().zip(&clients) {
        assert!(source.events() == sdk_events(), "{client:?}");
    }
}

#[test]
fn the_sdk_understands_a_full_channel_and_fails_over() {
    let [full, full_thrift, spare] = ["avro", "thrift", "avro"].map(|kind| Listener::start(kind, ""));
    [&full, &full_thrift].iter().for_each(|source| source.set_full(true));
    let hosts = [("down", free_port()), ("full", full.port), ("spare", spare.port)]
        .map(|(name, port)| format!("hosts.{name} = 127.0.0.1:{port}"));
    let clients = [
        one_host(&full, ""),
        one_host(&full_thrift, "client.type = thrift"),
        format!("client.type = default_failover; hosts = down full spare; {}", hosts.join(";")),
    ];
    let output = succeed(java().args(["-Dlog4j2.level=OFF", "Senders"]).args(clients));
    assert_eq!(output, "refused\nrefused\ndelivered\n");
    assert!(spare.events() == sdk_events());
}

#[test]
fn flumes_avro_client_delivers() {
    let source = Listener::start("avro", "");
    let arguments = ["org.apache.flume.client.avro.AvroCLIClient", "-H", "127.0.0.1", "-p"];
    succeed_with_input(java().args(arguments).arg(source.port.to_string()), "one\nZürich\n");
    assert_eq!(source.bodies(), ["one", "Zürich"]);
}

#[test]
fn log4js_appender_delivers() {
    let (source, dir) = (Listener::start("avro", ""), tempfile::tempdir().unwrap());
    let config = format!(
        r#"<Configuration>
             <Appenders>
               <Flume name="flume" compress="false" ignoreExceptions="false">
                 <Agent host="127.0.0.1" port="{}"/>
                 <PatternLayout pattern="%p %m" charset="UTF-8"/>
               </Flume>
             </Appenders>
             <Loggers><Logger name="shop" level="info"><AppenderRef ref="flume"/></Logger><Root level="off"/></Loggers>
           </Configuration>"#,
        source.port
    );
    fs::write(dir.path().join("log4j2.xml"), config).unwrap();
    succeed(java().current_dir(&dir).args(["-Dlog4j2.configurationFile=log4j2.xml", "Logging"]));
    assert_eq!(source.bodies(), (0..100).map(|n| format!("INFO order {n}")).collect::<Vec<_>>());
    assert!(source.events().iter().all(|event| event.headers.get("user") == Some("zoë")));
}
