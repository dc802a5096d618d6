//! What this package's own tools, tests and fuzz targets need beyond the public API. It changes without notice.

#[cfg(feature = "tool")]
pub mod cli {
    pub use crate::cli::*;
}

#[cfg(feature = "internals")]
pub use for_tests::*;

#[cfg(feature = "internals")]
mod for_tests {
    #[cfg(feature = "agent")]
    pub use self::agent::*;
    #[cfg(feature = "crashtest")]
    pub use crate::crashtest::simulated::forgery::{forge_checkpoint, forge_segment};
    #[cfg(feature = "crashtest")]
    pub use crate::crashtest::{
        simulated::audit::Scrutiny,
        simulated::damage::{Cost, Sample},
        simulated::script::{Script, Space, Step, Trouble},
        subject::Layout,
    };
    #[cfg(feature = "kafka")]
    pub use crate::kafka::fuzz as fuzz_kafka;
    #[cfg(feature = "hdfs")]
    pub use crate::sink::hdfs::fuzz_path as fuzz_hdfs_path;
    #[cfg(feature = "jms")]
    pub use crate::source::jms::fuzz as fuzz_jms;
    #[cfg(feature = "network")]
    pub use crate::source::{
        http::fuzz as fuzz_http_json, netcat::fuzz as fuzz_netcat, syslog::fuzz as fuzz_syslog,
    };

    #[cfg(feature = "network")]
    pub fn fuzz_rpc(bytes: &[u8]) {
        crate::rpc::fuzz(bytes);
    }

    #[cfg(feature = "tls")]
    pub mod tls {
        use rustls::pki_types::CertificateDer;

        pub use crate::tls::server::Server;
        pub use crate::tls::store::{Identity, certificates_to_pem};
        use crate::tls::{Client, Store, TlsError};

        pub fn client_config(client: &Client) -> Result<std::sync::Arc<rustls::ClientConfig>, TlsError> {
            client.config()
        }

        pub trait ReadStore {
            fn identity(&self) -> Result<Identity, TlsError>;
            fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError>;
        }

        impl ReadStore for Store {
            fn identity(&self) -> Result<Identity, TlsError> {
                self.identity()
            }

            fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
                self.certificates()
            }
        }
    }

    #[cfg(feature = "agent")]
    mod agent {
        pub use crate::channel::takeover::{Error as TakeoverError, open as open_with_takeover};
        pub use crate::java::{Charset, DatePattern, Regex, Replacement, Zone};
        pub use crate::source::exec::build as build_exec;
        pub use crate::source::reading::{Frame, Framer, LineFormat, Lines, Pending};
        pub use crate::source::spooldir::build as build_spooldir;
        pub use crate::source::spooldir::{count_avro_records, parse_flume_tracker};
        pub use crate::source::taildir::build as build_taildir;
        pub use crate::source::taildir::parse_flume_positions;
    }
}
