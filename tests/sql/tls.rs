//! TLS settings that would otherwise leave a connection less guarded than they say.

use logchute::internals::tls::Server;
use logchute::tls::Client;

use crate::support::context;

#[test]
fn a_store_without_ssl_is_refused_unless_plain_text_is_asked_for() {
    for store in [("keystore", "keys.p12"), ("truststore", "ca.pem")] {
        assert!(Server::from_context(&context(&[store])).unwrap_err().message.contains("`ssl = true`"));
        assert!(
            Client::from_context(&context(&[store]), false).unwrap_err().message.contains("`ssl = true`")
        );
        assert!(Server::from_context(&context(&[store, ("ssl", "false")])).unwrap().is_none());
        assert!(Client::from_context(&context(&[store, ("ssl", "false")]), false).unwrap().is_none());
    }
}

#[test]
fn an_exclusion_is_never_passed_over() {
    let client = |exclusion| Client::from_context(&context(&[exclusion, ("trust-all-certs", "true")]), true);
    assert!(client(("exclude-protocols", "TLS1.2")).unwrap_err().message.contains("`TLS1.2`"));
    client(("exclude-protocols", "SSLv2Hello sslv3 TLSv1 TLSv1.1")).unwrap();
    let config = client(("exclude-cipher-suites", "^.*_128_.*$")).unwrap().unwrap().config().unwrap();
    let suites = format!("{:?}", config.crypto_provider().cipher_suites);
    assert!(suites.contains("_256_") && !suites.contains("_128_"), "{suites}");
}
