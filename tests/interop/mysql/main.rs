//! The `sql` sink against real MySQL and MariaDB, read back by their own clients.

#![allow(clippy::duplicate_mod, reason = "the same tests run on both")]

mod mariadb;
mod mysql;
mod server;
#[path = "../../support/mod.rs"]
mod support;
