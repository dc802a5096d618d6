//! What Avro files, calls and Kafka records share: the binary encoding, schemas, and the ends of their records.

pub(crate) mod binary;
mod layout;
mod schema;

pub(crate) use schema::Schema;
