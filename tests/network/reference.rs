//! The keys that several types share.

use logchute::agent::Registry;
use logchute::config::Context;
use logchute::rpc::Options;

#[test]
fn a_shared_group_of_keys_stands_once_and_each_type_links_to_it() {
    let reference = Registry::default().reference();
    for key in ["keystore-alias", "include-protocols", "ipFilterRules", "max-overflow-bytes", "host-selector"]
    {
        assert_eq!(reference.matches(&format!("\n| `{key}` |")).count(), 1, "{key}");
    }
    let section = |title: &str| reference.split("\n### ").find(|section| section.starts_with(title)).unwrap();
    for title in ["`avro` source", "`syslogtcp` source", "`thrift` sink", "`http` sink"] {
        assert!(section(title).contains("](#tls-stores-and-protocols): `keystore`"), "{title}");
    }
    assert!(section("`thrift` sink").contains("[`avro` sink](#avro-sink): `hostname`"));
}

#[test]
fn a_stores_type_is_checked_for_spelling_and_gives_no_warning() {
    for key in ["keystore-type", "truststore-type"] {
        let context = |kind| Context::from_pairs([("hostname", "localhost"), ("port", "1"), (key, kind)]);
        let right = context("pkcs12");
        Options::from_context(&right).unwrap();
        assert!(right.unread().is_empty() && right.take_warnings().is_empty(), "{key}");
        assert!(Options::from_context(&context("PKCS11")).unwrap_err().message.contains(key));
    }
}
