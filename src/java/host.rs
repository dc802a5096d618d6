//! This host, as `InetAddress.getLocalHost` describes it. Each answer is looked up once, when first asked for.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::sync::LazyLock;

static RESOLVED: LazyLock<Option<IpAddr>> = LazyLock::new(|| {
    let addresses = (name(), 0).to_socket_addrs();
    let addresses =
        addresses.inspect_err(|cause| log::warn!("this host's name has no address: {cause}")).ok()?;
    addresses.map(|address| address.ip()).min_by_key(|ip| (ip.is_ipv6(), ip.is_loopback()))
});

/// The host's own name.
pub fn name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// The address that its name resolves to, or else the loopback address.
pub fn address() -> IpAddr {
    RESOLVED.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Its own name with the domain that a reverse lookup adds, if that adds one.
pub fn canonical_name() -> String {
    static CANONICAL: LazyLock<String> = LazyLock::new(|| {
        let own = name();
        // An address that is shared with another name, such as `localhost`, may lead to that one.
        let qualified = |found: &String| found.starts_with(&format!("{own}."));
        RESOLVED.and_then(confirmed_name).filter(qualified).unwrap_or(own)
    });
    CANONICAL.clone()
}

/// Whoever owns an address can give it any name, so the name must lead back to it.
pub fn confirmed_name(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    (name.as_str(), 0).to_socket_addrs().ok()?.any(|found| found.ip() == address).then_some(name)
}
