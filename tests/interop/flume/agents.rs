//! A Flume agent as the next hop and as the one before.

use crate::peers::{Flume, tls_client, tls_server};
use crate::support::{
    Agent, Listener, Sender, agent_config, assorted_events, batch, client, free_port, logchute,
    succeed_with_input, wait_for_port,
};

/// Our sink, Flume's source, Flume's sink and our source, all with the same protocol.
#[test]
fn events_pass_through_flume_unchanged() {
    let (deflate, mut flume) = ("compression-type = deflate", Flume::default());
    let variants = [
        ("avro", "", None),
        ("avro", deflate, None),
        ("avro", "", Some("jks")),
        ("avro", deflate, Some("p12")),
        ("thrift", "", None),
        ("thrift", "protocol = binary", None),
        ("thrift", "", Some("jks")),
    ];
    let hops = variants.map(|(kind, both, form)| {
        let [server, client] =
            [tls_server, tls_client].map(|tls| format!("{both}; {}", form.map(tls).unwrap_or_default()));
        let end = Listener::start(kind, &server);
        let sink = format!("type = {kind}; port = {}; {client}", end.port);
        let port = flume.flow(&format!("type = {kind}; {server}"), "", &sink);
        (port, Sender::new(kind, &format!("hostname = 127.0.0.1; port = {port}; {client}")), end)
    });
    let (_flume, events) = (flume.start(), assorted_events(300));
    let ends = hops.map(|(port, mut sink, end)| {
        wait_for_port(port);
        assert_eq!(sink.send(&events.iter().collect()).unwrap(), []);
        end
    });
    for (end, variant) in ends.iter().zip(variants) {
        assert!(end.wait_for(events.len()) == events, "{variant:?}");
        assert_eq!(end.count("EventReadFail"), 0, "{variant:?}");
    }
}

#[test]
fn http_and_avro_client_work_with_flume() {
    let (end, mut flume) = (Listener::start("http", "handler = blob"), Flume::default());
    let sink = format!("type = http; endpoint = http://127.0.0.1:{}/; rollback.200 = false", end.port);
    let sink = sink + "; backoff.200 = false";
    let ports = ["type = http", "type = avro"].map(|source| flume.flow(source, "", &sink));
    let _flume = flume.start();
    ports.into_iter().for_each(wait_for_port);

    let endpoint = format!("endpoint = http://127.0.0.1:{}/; requestTimeout = 120000", ports[0]);
    let mut ours = Sender::new("http", &format!("{endpoint}; contentTypeHeader = application/json"));
    let rejected = ours.send(&batch([r#"[{"headers": {}, "body": "Zürich"}]"#, "{not json"])).unwrap();
    assert!(matches!(&rejected[..], [(1, why)] if why.contains("400")), "{rejected:?}");
    end.wait_for(1);

    let dir = tempfile::tempdir().unwrap();
    succeed_with_input(
        logchute(dir.path()).args(["avro-client", "-H", "127.0.0.1", "-p", &ports[1].to_string()]),
        "a\nb\n",
    );
    end.wait_for(3);
    assert_eq!(end.bodies(), ["Zürich", "a", "b"]);
}

/// A real agent with a file channel, whose batches would be far too large for Flume's memory channel.
#[test]
fn a_full_flume_holds_an_agent_back_without_loss_or_duplicates() {
    let (end, mut flume) = (Listener::start("avro", ""), Flume::default());
    end.set_full(true);
    let next = flume.flow(
        "type = avro",
        "capacity = 300; keep-alive = 0",
        &format!("type = avro; port = {}", end.port),
    );
    let (_flume, dir, port) = (flume.start(), tempfile::tempdir().unwrap(), free_port());
    let agent = Agent::start(dir.path(), &agent_config(port, &[next], "")).ready();
    let bodies: Vec<String> = (0..600).map(|n| n.to_string()).collect();
    client(&format!("hostname = 127.0.0.1; port = {port}")).append_batch(&batch(&bodies)).unwrap();
    end.wait_for_refusal();
    agent.wait_for_log("channel is full");
    end.set_full(false);
    end.wait_for(bodies.len());
    assert_eq!(end.bodies(), bodies);
    agent.stop();
}
