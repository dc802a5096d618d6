//! channel-inspect and the takeover.
