//! What writing and reading Avro files share: schemas, and the ends of their records.

mod layout;
mod schema;

pub(crate) use schema::Schema;
