//! The tests, on MariaDB.

#[path = "cases.rs"]
mod cases;
#[path = "../../sql/refusals.rs"]
mod refusals;
#[path = "../../sql/sink.rs"]
mod sink;

const IS_MARIADB: bool = true;

type Database = crate::server::Database<IS_MARIADB>;
