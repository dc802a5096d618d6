//! What a listener says about who can send to it. None of these is started.

use logchute::api::Environment;

use crate::support::event_driven_source;

fn audience(kind: &str, settings: &str) -> String {
    event_driven_source(kind, settings, &Environment::new("r1")).audience().unwrap()
}

#[test]
fn every_listener_says_whether_other_hosts_can_send() {
    for kind in ["avro", "thrift", "http", "netcat", "netcatudp", "syslogtcp", "syslogudp"] {
        assert_eq!(
            audience(kind, "bind = 0.0.0.0; port = 4141"),
            "anyone who can reach 0.0.0.0:4141, with no TLS or login"
        );
        assert_eq!(audience(kind, "bind = 127.0.0.1; port = 4141"), "programs on this host (127.0.0.1:4141)");
    }
    assert_eq!(
        audience("multiport_syslogtcp", "host = ::1; ports = 514 601"),
        "programs on this host ([::1]:514 or [::1]:601)"
    );
}

#[test]
fn the_filter_counts_only_as_far_as_it_keeps_senders_out() {
    for (rules, expected) in [
        (
            "allow:ip:10.1.*,allow:name:localhost,deny:ip:*",
            "anyone who can reach h:1 from 10.1.* or localhost,",
        ),
        ("allow:ip:10.1.*,deny:ip:10.*", "anyone who can reach h:1, except from 10.*,"),
        ("allow:ip:*,deny:ip:*", "anyone who can reach h:1, with"),
        ("deny:name:*,allow:ip:10.*", "nobody"),
    ] {
        let said =
            audience("syslogudp", &format!("host = h; port = 1; ipFilter = true; ipFilterRules = {rules}"));
        assert!(said.starts_with(expected), "{said}");
    }
}

#[test]
fn tls_is_a_login_only_with_client_certificates() {
    let tls = "bind = h; port = 1; ssl = true; keystore = server.pem";
    assert_eq!(audience("avro", tls), "anyone who can reach h:1, over TLS with no login");
    assert_eq!(
        audience("avro", &format!("{tls}; truststore = ca.pem")),
        "anyone who can reach h:1, only over TLS with a trusted client certificate"
    );
}
