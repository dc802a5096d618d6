//! What this package's own tools, tests and fuzz targets need beyond the public API. It changes without notice.

#[cfg(feature = "tool")]
pub mod cli {
    pub use crate::cli::*;
}

#[cfg(all(feature = "internals", feature = "crashtest"))]
pub use crate::crashtest::{
    simulated::anatomy::Anatomy,
    simulated::audit::Scrutiny,
    simulated::damage::{Cost, Ending, Sample},
    simulated::forgery::{forge_checkpoint, forge_encrypted, forge_segment, forge_trailer, mix_files},
    simulated::harm::Harm,
    simulated::operator::Restore,
    simulated::script::{Script, Space, Step, Trouble},
    simulated::tools::Tool,
    subject::Layout,
};
#[cfg(all(feature = "internals", feature = "kafka"))]
pub use crate::kafka::fuzz as fuzz_kafka;
#[cfg(all(feature = "internals", feature = "hdfs"))]
pub use crate::sink::hdfs::fuzz_path as fuzz_hdfs_path;
#[cfg(all(feature = "internals", feature = "jms"))]
pub use crate::source::jms::fuzz as fuzz_jms;
#[cfg(all(feature = "internals", feature = "network"))]
pub use crate::source::{
    http::fuzz as fuzz_http_json, netcat::fuzz as fuzz_netcat, syslog::fuzz as fuzz_syslog,
};
#[cfg(all(feature = "internals", feature = "agent"))]
pub use crate::{
    channel::takeover::{Error as TakeoverError, open as open_with_takeover},
    java::{Charset, DatePattern, Regex, Replacement, Zone},
    source::reading::{LineFormat, Lines, fuzz_framing},
    source::spooldir::{count_avro_records, parse_flume_tracker},
    source::taildir::parse_flume_positions,
};

#[cfg(all(feature = "internals", feature = "network"))]
pub fn fuzz_rpc(bytes: &[u8]) {
    crate::rpc::fuzz(bytes);
}

#[cfg(all(feature = "internals", feature = "inspect"))]
pub fn fuzz_secret_keys(bytes: &[u8]) {
    crate::key_store::fuzz(bytes);
}

#[cfg(all(feature = "internals", feature = "tls"))]
pub mod tls {
    pub use crate::tls::server::Server;
    pub use crate::tls::store::certificates_to_pem;
}
