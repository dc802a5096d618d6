//! Numbers of things, for messages.

/// "1 event", "2 events".
pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
