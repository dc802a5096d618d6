//! The tests, on MySQL.

#[path = "cases.rs"]
mod cases;
#[path = "../../sql/refusals.rs"]
mod refusals;
#[path = "../../sql/sink.rs"]
mod sink;

const IS_MARIADB: bool = false;

type Database = crate::server::Database<IS_MARIADB>;
