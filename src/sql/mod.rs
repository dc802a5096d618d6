//! What the SQL channel and sink share.
