//! Events' ids, as one agent sends them to another.
//!
//! They are a list of runs of events, each as its length and an option of its first id. An id is its incarnation
//! and its sequence number, and each later event of the run has the next number. All numbers are LEB128.

use crate::api::EventId;
use crate::codec::{Decoder, Encoder};

fn after(id: Option<EventId>, events: u64) -> Option<Option<EventId>> {
    let Some(id) = id else { return Some(None) };
    Some(Some(EventId { sequence: id.sequence.checked_add(events)?, ..id }))
}

pub(super) fn encode(ids: &[Option<EventId>]) -> Vec<u8> {
    let (runs, mut bytes) =
        (Vec::from_iter(ids.chunk_by(|one, next| after(*one, 1) == Some(*next))), Vec::new());
    Encoder(&mut bytes).list(runs.iter(), |out, run| {
        out.number(run.len() as u64)
            .list(run[0].iter(), |out, id| out.number(id.incarnation).number(id.sequence))
    });
    bytes
}

/// `None` also if there are more than `most`. Later versions may add fields at the end.
pub(super) fn decode(bytes: &[u8], most: usize) -> Option<Vec<Option<EventId>>> {
    let (mut fields, mut ids) = (Decoder(bytes), Vec::new());
    for _ in 0..fields.number::<u64>()? {
        let events = fields.number::<usize>().filter(|events| *events <= most - ids.len())?;
        let first = match fields.flag()? {
            true => Some(EventId { incarnation: fields.number()?, sequence: fields.number()? }),
            false => None,
        };
        for index in 0..events {
            ids.push(after(first, index as u64)?);
        }
    }
    Some(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(incarnation: u64, sequence: u64) -> Option<EventId> {
        Some(EventId { incarnation, sequence })
    }

    #[test]
    fn runs_are_written_once_and_read_back() {
        let ids = [None, None, id(7, 5), id(7, 6), id(7, 2), id(8, 3), id(8, u64::MAX), id(8, 0)];
        assert_eq!(encode(&ids[..4]), [2, 2, 0, 2, 1, 7, 5]);
        assert_eq!(decode(&encode(&ids), ids.len()).unwrap(), ids);
    }

    #[test]
    fn too_many_ids_and_numbers_that_wrap_are_refused() {
        assert_eq!(decode(&encode(&[id(7, 5), id(7, 6), None]), 2), None);
        let mut wrapping = encode(&[id(7, u64::MAX)]);
        wrapping[1] = 2;
        assert_eq!(decode(&wrapping, 2), None);
    }
}
