//! What a destination says of a batch.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use super::ComponentError;

/// `Ok` means that a batch is durable at its destination, but for the listed events, which are dead-lettered. Each is
/// given by its index among all that were written for the batch, with a reason. The error may be a [`Refusal`].
pub type Answer = Result<Vec<(usize, String)>, ComponentError>;

/// Carries one batch's [`Answer`] to the runner, from any thread. Dropping it fails the batch.
#[derive(Debug)]
pub struct Acknowledgement(SyncSender<Answer>);

impl Acknowledgement {
    /// An acknowledgement, and the end at which its answer arrives.
    pub fn channel() -> (Self, Receiver<Answer>) {
        let (sender, receiver) = sync_channel(1);
        (Self(sender), receiver)
    }

    /// Gives the answer. It counts for nothing if the runner has rolled the batch back in the meantime.
    pub fn give(self, answer: Answer) {
        _ = self.0.send(answer);
    }
}

/// The destination works, and has turned down a whole batch without saying for which event.
///
/// A sink returns this, converted with `into`, as the error of `write` or `flush`, or in an [`Answer`]. None of the
/// batch may have been delivered, and the sink forgets all of it. The sink stays started, and is given the events
/// again in smaller batches.
///
/// An event that is refused by itself is dead-lettered once the destination has accepted a later event, and has
/// then refused this one again. So a destination that refuses everything costs no event. Later takes commit before a
/// refused one, so a cursor must not take a later event as proof that all earlier ones were delivered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It is too large, for this reason. The batches after it are smaller too, and slowly grow again.
    #[error("{0}")]
    TooLarge(String),
    /// Something in it will never be accepted, for this reason.
    #[error("{0}")]
    Invalid(String),
    /// Something in it has no place yet, such as a partition. It is dead-lettered only when it has waited for
    /// the given time, and the destination accepts most of the events behind it.
    #[error("{0}")]
    NoPlace(String, Duration),
}

impl From<Refusal> for ComponentError {
    fn from(refusal: Refusal) -> Self {
        Self::outage(refusal)
    }
}

impl TryFrom<ComponentError> for Refusal {
    type Error = ComponentError;

    fn try_from(error: ComponentError) -> Result<Self, ComponentError> {
        let ComponentError::Outage(cause) = error else { return Err(error) };
        cause.downcast().map(|refusal| *refusal).map_err(ComponentError::Outage)
    }
}
