//! Flume's Avro and Thrift protocols, and clients for them.
