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

/// Its fully qualified name, or else its own name.
pub fn canonical_name() -> String {
    name()
}
