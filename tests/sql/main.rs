//! The SQL channel and sink on SQLite.
