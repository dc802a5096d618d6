//! logger, rsyslog, curl and nc as senders.

use std::io::Write;

use logchute::Event;

use crate::peers::{Peer, store, tls_server};
use crate::support::{Listener, command, connect, free_port, succeed_with_input, wait_for_port};

#[test]
fn logger_is_understood_in_every_form() {
    for (kind, transport) in
        [("syslogudp", "--udp"), ("syslogtcp", "--tcp"), ("syslogtcp", "--tcp --octet-count")]
    {
        for (form, before_text) in [("--rfc3164", "shop: "), ("--rfc5424=notq", "shop - - - ")] {
            let source = Listener::start(kind, "");
            let logger = format!("logger -n 127.0.0.1 -P {} -t shop -p local3.warn", source.port);
            succeed_with_input(&mut command(&format!("{logger} {transport} {form}")), "one\nZürich\n");
            for event in source.wait_for(2) {
                let header = |key| event.headers.get(key).unwrap_or_else(|| panic!("no {key}: {event:?}"));
                assert_eq!([header("Facility"), header("Severity")], ["19", "4"]);
                let age =
                    jiff::Timestamp::now().as_millisecond() - header("timestamp").parse::<i64>().unwrap();
                assert!((0..600_000).contains(&age) && !header("host").is_empty(), "{event:?}");
            }
            assert_eq!(source.bodies(), ["one", "Zürich"].map(|text| format!("{before_text}{text}")));
        }
    }
}

#[test]
fn rsyslog_forwards_over_udp_tcp_and_tls() {
    let tls =
        r#"protocol="tcp" StreamDriver="gtls" StreamDriverMode="1" StreamDriverAuthMode="x509/certvalid""#;
    let counted = r#"protocol="tcp" TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#;
    let client_auth = format!("{}; truststore = {}", tls_server("pem"), store("trust.pem"));
    let routes = [
        (Listener::start("syslogudp", ""), r#"protocol="udp""#, "shop:"),
        (Listener::start("syslogtcp", ""), r#"protocol="tcp""#, "shop:"),
        (Listener::start("syslogtcp", ""), counted, "shop - - - "),
        (Listener::start("syslogtcp", &client_auth), tls, "shop:"),
    ];
    let (port, trust, key) = (free_port(), store("trust.pem"), store("key.pem"));
    let mut config = format!(
        r#"global(DefaultNetstreamDriverCAFile="{trust}" DefaultNetstreamDriverCertFile="{trust}"
                  DefaultNetstreamDriverKeyFile="{key}")
           module(load="imtcp")
           input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="relay")
           ruleset(name="relay") {{"#
    );
    for (source, how, _) in &routes {
        config += &format!("\naction(type=\"omfwd\" target=\"127.0.0.1\" port=\"{}\" {how})", source.port);
    }
    let _rsyslog = Peer::start(command("/usr/sbin/rsyslogd -n -iNONE -f peer.conf"), &(config + "\n}\n"));
    wait_for_port(port);
    let lines: String = (0..50).map(|n| format!("<156>Oct 11 22:14:15 web1 shop: order {n}\n")).collect();
    connect(port).write_all(lines.as_bytes()).unwrap();
    for (source, how, tag) in &routes {
        assert!(source.wait_for(50).iter().all(|event| event.headers.get("host") == Some("web1")), "{how}");
        assert_eq!(source.bodies(), (0..50).map(|n| format!("{tag} order {n}")).collect::<Vec<_>>());
    }
}

#[test]
fn rsyslog_loses_no_line_when_its_idle_connection_is_closed() {
    let (source, port) = (Listener::start("syslogtcp", "max-connections = 1"), free_port());
    let config = format!(
        r#"module(load="imtcp")
           input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="relay")
           ruleset(name="relay") {{
               action(type="omfwd" target="127.0.0.1" port="{}" protocol="tcp" action.resumeRetryCount="-1"
                      action.resumeInterval="1")
           }}
        "#,
        source.port
    );
    let _rsyslog = Peer::start(command("/usr/sbin/rsyslogd -n -iNONE -f peer.conf"), &config);
    wait_for_port(port);
    for (n, port) in [port, source.port, port].into_iter().enumerate() {
        connect(port).write_all(format!("<156>Oct 11 22:14:15 web1 shop: order {n}\n").as_bytes()).unwrap();
        source.wait_for(n + 1);
    }
    assert_eq!(source.bodies(), ["shop: order 0", "shop: order 1", "shop: order 2"]);
}

fn curl(options: &str, url: String, body: impl AsRef<[u8]>) -> String {
    let curl = "curl -sS --noproxy * -o /dev/null -w %{http_code} --data-binary @-";
    succeed_with_input(&mut command(&format!("{curl} {options} {url}")), body)
}

#[test]
fn curl_posts_json() {
    let source = Listener::start("http", "");
    let post = |body| curl("", format!("http://127.0.0.1:{}/", source.port), body);
    let event = r#"[{"headers": {"a": "1"}, "body": "Zürich"}]"#;
    assert_eq!([post(event), post("[{")], ["200", "400"]);
    source.set_full(true);
    assert_eq!(post(event), "503");
    assert_eq!(source.events(), [Event::new("Zürich").with_header("a", "1")]);
}

#[test]
fn curl_posts_large_blobs_with_a_client_certificate() {
    let settings = format!("handler = blob; {}; truststore = {}", tls_server("jks"), store("trust.jks"));
    let (source, body) =
        (Listener::start("http", &settings), (0..=255).cycle().take(3 << 20).collect::<Vec<u8>>());
    let tls = format!("--cacert {} --cert {}", store("trust.pem"), store("key.pem"));
    for options in ["", "-H Transfer-Encoding:chunked --tls-max 1.2"] {
        let url = format!("https://127.0.0.1:{}/?name=a%20b", source.port);
        assert_eq!(curl(&format!("{tls} {options}"), url, &body), "200");
    }
    assert!(source.events() == vec![Event::new(body).with_header("name", "a b"); 2]);
}

#[test]
fn nc_sends_lines() {
    let (tcp, udp) = (Listener::start("netcat", ""), Listener::start("netcatudp", ""));
    let nc = |options, port| {
        succeed_with_input(&mut command(&format!("nc.openbsd {options} 127.0.0.1 {port}")), "one\ntwo\n")
    };
    assert_eq!([nc("-N", tcp.port), nc("-u -w 1", udp.port)], ["OK\nOK\n", ""]);
    udp.wait_for(2);
    assert_eq!([tcp.bodies(), udp.bodies()], [["one", "two"]; 2]);
}
