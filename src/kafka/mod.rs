//! What the Kafka source, sink and channel share.
