//! The escapes in paths and topics.
