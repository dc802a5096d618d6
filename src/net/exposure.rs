//! Who can send to a listener, in words.

use std::net::IpAddr;

use super::ListenConfig;

/// Goes by the settings alone: no name is looked up, so any name but `localhost` counts as reachable.
pub(super) fn describe_senders(ListenConfig { host, ports, filter, tls, .. }: &ListenConfig) -> String {
    let host = host.trim_matches(['[', ']']);
    let is_local = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    let address =
        |port| if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let addresses = ports.iter().map(address).collect::<Vec<_>>().join(" or ");
    let everyone = if is_local {
        format!("programs on this host ({addresses})")
    } else {
        format!("anyone who can reach {addresses}")
    };
    let Some(senders) = filter.describe(everyone) else {
        return format!("nobody, since `ipFilterRules` deny every sender to {addresses}");
    };
    match tls.as_ref().map(|tls| tls.client_trust.is_some()) {
        Some(true) => format!("{senders}, only over TLS with a trusted client certificate"),
        Some(false) => format!("{senders}, over TLS with no login"),
        None if is_local => senders,
        None => format!("{senders}, with no TLS or login"),
    }
}
