//! Senders' host names.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::java::host::confirmed_name;

const KEPT_FOR: Duration = Duration::from_secs(60);
const MAX_KEPT: usize = 10_000;

static KNOWN: Mutex<BTreeMap<IpAddr, (Instant, String)>> = Mutex::new(BTreeMap::new());

/// The name of an address, or the address as text if it has none. This may wait for the name service.
pub(crate) fn host_name(address: IpAddr) -> String {
    if let Some((_, name)) = KNOWN.lock().get(&address).filter(|(found, _)| found.elapsed() < KEPT_FOR) {
        return name.clone();
    }
    let name = confirmed_name(address).unwrap_or_else(|| address.to_string());
    let mut known = KNOWN.lock();
    if known.len() >= MAX_KEPT {
        known.clear();
    }
    known.insert(address, (Instant::now(), name.clone()));
    name
}
