//! Flume's Avro and Thrift protocols, and a client for them.
//!
//! ```no_run
//! use logchute::Event;
//! use logchute::rpc::{Address, Client, Options, Protocol};
//!
//! let collectors = [Address::new("collector-1", 4141), Address::new("collector-2", 4141)];
//! let mut client = Client::new(Options::new(Protocol::Avro, collectors))?;
//! client.append(&Event::new("hello").with_header("app", "billing"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod avro;
pub(crate) mod avro_client;
mod client;
mod link;
mod options;
mod server;
mod thrift;
mod wire;

pub use client::{Client, Error};
pub use options::{Address, Options, Protocol, Strategy};
pub(crate) use options::{AvroSettings, ClientSettings, ThriftSettings, refuse_kerberos};
pub(crate) use server::{AvroServer, ThriftServer};

/// Runs both protocols' decoders of calls and replies over `bytes`, as they are and inflated.
#[cfg(feature = "internals")]
pub(crate) fn fuzz(bytes: &[u8]) {
    decode_all_ways(bytes);
    if bytes.first() == Some(&0x78) {
        decode_all_ways(&crate::net::inflate_some(bytes, 1 << 20));
    }
}

fn decode_all_ways(bytes: &[u8]) {
    let mut batch = crate::Batch::new();
    for greeted in [false, true] {
        if let Ok(call) = avro::Call::read(bytes, greeted) {
            drop(call.events(&mut batch));
        }
        drop(avro::read_reply(bytes, greeted));
    }
    if let Ok(call) = thrift::Call::read(bytes) {
        drop(call.events(&mut batch));
    }
    drop(thrift::read_reply(bytes));
    assert!(batch.size() <= 10 * bytes.len());
}
