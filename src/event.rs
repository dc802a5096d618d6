//! Events (string headers and a byte body) and batches of them over one shared buffer.

use std::fmt;

use crate::varint;

/// The largest body that a channel accepts: 64 MiB.
pub const MAX_BODY_BYTES: usize = 64 << 20;
/// The most header bytes, keys and values together, that a channel accepts for one event: 1 MiB.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// An event that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The headers.
    pub headers: HeaderBuf,
    /// The body, which need not be text.
    pub body: Vec<u8>,
}

impl Event {
    /// An event with no headers.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { headers: HeaderBuf::new(), body: body.into() }
    }

    /// The same event with one header set.
    #[must_use]
    pub fn with_header(mut self, key: &str, value: &str) -> Self {
        self.headers.set(key, value);
        self
    }

    /// Borrows the event.
    pub fn view(&self) -> EventRef<'_> {
        EventRef { headers: self.headers.view(), body: &self.body }
    }
}

/// An event that borrows its bytes from an [`Event`], a [`Batch`] or a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventRef<'a> {
    /// The headers.
    pub headers: Headers<'a>,
    /// The body, which need not be text.
    pub body: &'a [u8],
}

impl<'a> EventRef<'a> {
    /// An event with no headers.
    pub fn new(body: &'a [u8]) -> Self {
        Self { headers: Headers::default(), body }
    }

    /// Copies the event.
    pub fn to_event(self) -> Event {
        Event { headers: HeaderBuf(self.headers.0.to_vec()), body: self.body.to_vec() }
    }

    /// Bytes of encoded headers and body.
    pub fn size(self) -> usize {
        self.headers.0.len() + self.body.len()
    }
}

impl<'a> From<&'a Event> for EventRef<'a> {
    fn from(event: &'a Event) -> Self {
        event.view()
    }
}

/// Borrowed headers. Keys are unique; their order is kept but does not count for equality.
#[derive(Clone, Copy, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Reads what [`encoded`](Self::encoded) gave, or `None` if the bytes are something else.
    pub fn from_encoded(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            next_pair(&mut rest)?;
        }
        Some(Self(bytes))
    }

    /// The stored form: each key and value as a LEB128 length and UTF-8 bytes.
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The value of a header.
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Keys and values, in the order in which they were set.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || next_pair(&mut rest))
    }
}

fn next_pair<'a>(rest: &mut &'a [u8]) -> Option<(&'a str, &'a str)> {
    Some((varint::take_str(rest)?, varint::take_str(rest)?))
}

impl PartialEq for Headers<'_> {
    fn eq(&self, other: &Self) -> bool {
        let sorted = |headers: &Self| headers.iter().collect::<std::collections::BTreeMap<_, _>>();
        self.0 == other.0 || sorted(self) == sorted(other)
    }
}

impl Eq for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Owned headers. Reuse one across events to avoid allocating.
#[derive(Clone, Default)]
pub struct HeaderBuf(Vec<u8>);

impl HeaderBuf {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Borrows the headers.
    pub fn view(&self) -> Headers<'_> {
        Headers(&self.0)
    }

    /// The value of a header.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.view().get(key)
    }

    /// Sets a header. This scans the others, so `collect` those that a peer sends.
    pub fn set(&mut self, key: &str, value: &str) {
        self.remove(key);
        self.append(key, value);
    }

    /// Like [`set`](Self::set), but formats the value in place, which spares an allocation.
    #[cfg(feature = "agent")]
    pub(crate) fn set_formatted(&mut self, key: &str, value: impl fmt::Display) {
        self.remove(key);
        varint::put_bytes(&mut self.0, key.as_bytes());
        let start = self.0.len();
        std::io::Write::write_fmt(&mut self.0, format_args!("{value}")).expect("a vector takes any bytes");
        let len = self.0.len() - start;
        varint::put(&mut self.0, len as u64);
        self.0[start..].rotate_left(len);
    }

    /// Removes a header, and says whether it was there.
    pub fn remove(&mut self, key: &str) -> bool {
        let mut rest = self.0.as_slice();
        loop {
            let start = self.0.len() - rest.len();
            let Some((name, _)) = next_pair(&mut rest) else { return false };
            if name == key {
                let end = self.0.len() - rest.len();
                self.0.drain(start..end);
                return true;
            }
        }
    }

    /// Replaces all headers with a copy of `headers`.
    pub fn assign(&mut self, headers: Headers<'_>) {
        self.0.clear();
        self.0.extend_from_slice(headers.0);
    }

    /// Whether it has the same headers in the same order, which is quick to tell.
    #[cfg(feature = "agent")]
    pub(crate) fn has_bytes_of(&self, headers: Headers<'_>) -> bool {
        self.0 == headers.0
    }

    /// Replaces all headers with `pairs`, in time linear in their number. The last of a repeated key wins.
    pub fn assign_pairs<K: AsRef<str>, V: AsRef<str>>(&mut self, pairs: &[(K, V)]) {
        const FEW: usize = 16;
        self.0.clear();
        if pairs.len() <= FEW {
            pairs.iter().for_each(|(key, value)| self.set(key.as_ref(), value.as_ref()));
            return;
        }
        let last: std::collections::HashMap<&str, usize> =
            pairs.iter().enumerate().map(|(index, (key, _))| (key.as_ref(), index)).collect();
        for (index, (key, value)) in pairs.iter().enumerate() {
            if last[key.as_ref()] == index {
                self.append(key.as_ref(), value.as_ref());
            }
        }
    }

    /// Removes all headers.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn append(&mut self, key: &str, value: &str) {
        varint::put_bytes(&mut self.0, key.as_bytes());
        varint::put_bytes(&mut self.0, value.as_bytes());
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for HeaderBuf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut headers = Self::new();
        headers.assign_pairs(&pairs.into_iter().collect::<Vec<_>>());
        headers
    }
}

impl PartialEq for HeaderBuf {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for HeaderBuf {}

impl fmt::Debug for HeaderBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// Events in order, in one buffer. Clear and refill it to move events without allocating.
#[derive(Clone, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    bounds: Vec<Bounds>,
}

#[derive(Clone, Copy)]
struct Bounds {
    headers: usize,
    body: usize,
    end: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a copy of the event.
    #[inline]
    pub fn push<'a>(&mut self, event: impl Into<EventRef<'a>>) {
        let event = event.into();
        let headers = self.bytes.len();
        if !event.headers.is_empty() {
            self.bytes.extend_from_slice(event.headers.0);
        }
        let body = self.bytes.len();
        self.bytes.extend_from_slice(event.body);
        self.bounds.push(Bounds { headers, body, end: self.bytes.len() });
    }

    /// Adds an event with no headers, whose body `write` appends.
    #[inline]
    pub(crate) fn push_body(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.bounds.push(Bounds { headers: start, body: start, end: self.bytes.len() });
    }

    #[inline]
    pub(crate) fn edit_bodies(&mut self, mut edit: impl FnMut(&mut [u8])) {
        self.bounds.iter().for_each(|bounds| edit(&mut self.bytes[bounds.body..bounds.end]));
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.bounds.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    /// Bytes of encoded headers and bodies.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The event at `index`.
    pub fn get(&self, index: usize) -> Option<EventRef<'_>> {
        self.bounds.get(index).map(|bounds| self.event(bounds))
    }

    /// The event at an index that is known to be in the batch.
    #[cfg(feature = "agent")]
    pub(crate) fn at(&self, index: usize) -> EventRef<'_> {
        self.event(&self.bounds[index])
    }

    /// The events, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = EventRef<'_>> + DoubleEndedIterator + Clone {
        self.bounds.iter().map(|bounds| self.event(bounds))
    }

    /// Keeps the first `len` events.
    pub fn truncate(&mut self, len: usize) {
        if let Some(first_dropped) = self.bounds.get(len) {
            self.bytes.truncate(first_dropped.headers);
            self.bounds.truncate(len);
        }
    }

    /// Removes all events. Keeps the buffer, unless a huge event has swollen it.
    pub fn clear(&mut self) {
        const KEPT_BYTES: usize = 8 << 20;
        self.truncate(0);
        self.bytes.shrink_to(KEPT_BYTES);
    }

    /// Each event's headers and body as one slice, after the length of the headers.
    pub(crate) fn payloads(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.bounds
            .iter()
            .map(|bounds| (bounds.body - bounds.headers, &self.bytes[bounds.headers..bounds.end]))
    }

    pub(crate) fn capacity_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    fn event(&self, bounds: &Bounds) -> EventRef<'_> {
        EventRef {
            headers: Headers(&self.bytes[bounds.headers..bounds.body]),
            body: &self.bytes[bounds.body..bounds.end],
        }
    }
}

impl<'a, E: Into<EventRef<'a>>> FromIterator<E> for Batch {
    fn from_iter<I: IntoIterator<Item = E>>(events: I) -> Self {
        let mut batch = Self::new();
        events.into_iter().for_each(|event| batch.push(event));
        batch
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_a_header_replaces_it() {
        let event = Event::new("x").with_header("a", "1").with_header("b", "2").with_header("a", "3");
        assert_eq!(event.headers.view().iter().collect::<Vec<_>>(), [("b", "2"), ("a", "3")]);
    }

    #[test]
    fn the_last_of_a_repeated_key_wins_among_many() {
        let headers: HeaderBuf = (0..100).map(|n| ((n % 40).to_string(), n.to_string())).collect();
        assert_eq!(headers.view().iter().count(), 40);
        assert_eq!(headers.get("0"), Some("80"));
    }

    #[test]
    fn header_order_does_not_count_for_equality() {
        let one = HeaderBuf::from_iter([("a", "1"), ("b", "2")]);
        assert_eq!(one, HeaderBuf::from_iter([("b", "2"), ("a", "1")]));
        assert_ne!(one, HeaderBuf::from_iter([("b", "1"), ("a", "2")]));
    }

    #[test]
    fn malformed_header_bytes_are_refused() {
        for bytes in [&[1, b'a'][..], &[1, 0xff, 0], &[9, b'a', 0]] {
            assert!(Headers::from_encoded(bytes).is_none(), "{bytes:?}");
        }
    }

    #[test]
    fn a_batch_returns_what_it_was_given() {
        let events = [Event::new("one").with_header("k", "v"), Event::new(""), Event::new([0xff])];
        let mut batch: Batch = events.iter().collect();
        assert_eq!(batch.iter().map(EventRef::to_event).collect::<Vec<_>>(), events);
        batch.truncate(1);
        assert_eq!((batch.len(), batch.size()), (1, 7));
    }
}
