//! How long delivered events are kept. Snapshots hold it, so that tools which open the channel keep to it too.

use std::time::Duration;

use crate::codec::{Decoder, Encoder};

/// Limits on the delivered events that are kept. With neither limit, none are kept.
/// The oldest go first, a segment at a time, and sooner if puts need the space.
/// A channel that encrypts keeps no segment that is in the clear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// How long after its last event was delivered a segment is kept, by the system's clock.
    pub time: Option<Duration>,
    /// The most bytes in all the kept segments. Those of a busy channel have 4 MiB or more, so less than that keeps none of them.
    pub bytes: Option<u64>,
}

impl Retention {
    pub(crate) fn is_on(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn encode<'o, 'b>(&self, out: &'o mut Encoder<'b>) -> &'o mut Encoder<'b> {
        let millis = self.time.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
        out.list(millis.into_iter(), Encoder::number).list(self.bytes.into_iter(), Encoder::number)
    }

    pub(super) fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        let time = fields.list(Decoder::number)?.pop().map(Duration::from_millis);
        Some(Self { time, bytes: fields.list(Decoder::number)?.pop() })
    }
}
