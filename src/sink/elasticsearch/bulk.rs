//! The bulk API: many documents in a request, and an outcome for each.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;

use crate::api::{Answer, ComponentError, Refusal};
use crate::http::{Client, StatusCode};

/// While the server is too busy for some documents, only those are sent again, after these pauses.
const PAUSES_MILLIS: [u64; 5] = [50, 200, 500, 1000, 2000];
/// How long a document waits for an index that refuses it, while other indexes take theirs.
const PATIENCE: Duration = Duration::from_secs(600);
/// The errors that are a document's own fault, with words that their reason must have.
const NEVER_ACCEPTED: &[(&str, &str)] = &[
    ("mapper_parsing_exception", ""),
    ("document_parsing_exception", ""),
    ("strict_dynamic_mapping_exception", ""),
    ("invalid_index_name_exception", ""),
    ("illegal_argument_exception", "mapper ["),
    ("illegal_argument_exception", "immense term"),
    ("illegal_argument_exception", "Limit of "),
    ("illegal_argument_exception", "can't merge a non object mapping"),
];

#[derive(Default)]
pub(super) struct Documents {
    /// For each, what follows the action's name in a request: its index and id, and its own line.
    pub bytes: Vec<u8>,
    /// Each one's index among the events that were written, and its bytes.
    pub places: Vec<(usize, Range<usize>)>,
}

#[derive(Deserialize)]
struct Outcomes {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(alias = "index")]
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Fault>,
}

#[derive(Deserialize, Default)]
struct Fault {
    #[serde(rename = "type")]
    kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Fault>>,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.kind, self.reason.as_deref().unwrap_or_default())?;
        self.caused_by.iter().try_for_each(|cause| write!(f, "; {cause}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Create,
    /// The server knows an id before that document is on its disk. Writing it over itself waits until it is.
    Confirm,
}

pub(super) struct Cluster {
    pub nodes: Vec<Client>,
    /// Counts the failures, each of which moves on to the next node.
    pub turn: Arc<AtomicUsize>,
    /// What follows a node's own path.
    pub target: String,
}

impl Cluster {
    pub fn store(&self, documents: &Documents) -> Answer {
        let mut pending = Vec::from_iter((0..documents.places.len()).map(|number| (number, Action::Create)));
        let (mut rejected, mut unplaced, mut pauses) = (Vec::new(), None, PAUSES_MILLIS.iter());
        while !pending.is_empty() {
            let (node, outcomes) = self.send(documents, &pending)?;
            let (sent, mut busy) = (std::mem::take(&mut pending), None);
            for (&(number, action), Outcome { status, error }) in
                sent.iter().zip(outcomes.into_iter().map(|it| it.create))
            {
                if (200..300).contains(&status) && error.is_none() {
                    continue;
                }
                let fault = error.unwrap_or_default();
                let reason = format!(
                    "{} answered {status}: {}",
                    node.endpoint.origin,
                    node.endpoint.quote(fault.to_string().as_bytes())
                );
                let is_own =
                    |(kind, words): &(&str, &str)| fault.kind == *kind && fault.to_string().contains(words);
                match (status, action) {
                    (409, Action::Create) if fault.kind == "version_conflict_engine_exception" => {
                        pending.push((number, Action::Confirm))
                    }
                    (429 | 502..=504, _) => {
                        pending.push((number, action));
                        busy = Some(reason);
                    }
                    // A data stream, or a login that may only create, has it all the same.
                    (400..500, Action::Confirm) => {}
                    (400, _) if NEVER_ACCEPTED.iter().any(is_own) => {
                        rejected.push((documents.places[number].0, reason))
                    }
                    _ => unplaced = Some(reason),
                }
            }
            if let Some(reason) = busy {
                if pending != sent {
                    pauses = PAUSES_MILLIS.iter();
                }
                let pause = pauses.next().ok_or_else(|| ComponentError::outage(reason))?;
                std::thread::sleep(Duration::from_millis(*pause));
            }
        }
        unplaced.map_or(Ok(rejected), |reason| Err(Refusal::NoPlace(reason, PATIENCE).into()))
    }

    /// Returns the node that answered, and an item for each document.
    fn send(
        &self,
        documents: &Documents,
        pending: &[(usize, Action)],
    ) -> Result<(&Client, Vec<Item>), ComponentError> {
        let mut body = Vec::with_capacity(documents.bytes.len() + 16 * pending.len());
        for (number, action) in pending {
            body.extend(if *action == Action::Create { &b"{\"create\":"[..] } else { b"{\"index\":" });
            body.extend(&documents.bytes[documents.places[*number].1.clone()]);
        }
        let turn = self.turn.load(Relaxed);
        let node = &self.nodes[turn % self.nodes.len()];
        let items = self.exchange(node, &body, pending.len());
        // Requests that fail together move on once.
        self.turn.fetch_max(turn + usize::from(items.is_err()), Relaxed);
        Ok((node, items?))
    }

    fn exchange(&self, node: &Client, body: &[u8], count: usize) -> Result<Vec<Item>, ComponentError> {
        let (endpoint, mut request) = (&node.endpoint, node.endpoint.post(body));
        let target = format!("{}{}", endpoint.uri.path().trim_end_matches('/'), self.target);
        *request.uri_mut() = endpoint.uri_with(&target).map_err(ComponentError::outage)?;
        let response = node.send(&request)?;
        if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
            return Err(Refusal::TooLarge(endpoint.describe(&response)).into());
        } else if !response.status().is_success() {
            return Err(endpoint.put_off(&response));
        }
        let outcomes =
            response.body().as_ref().ok().and_then(|body| serde_json::from_slice::<Outcomes>(body).ok());
        outcomes.map(|it| it.items).filter(|items| items.len() == count).ok_or_else(|| {
            ComponentError::outage(format!(
                "{}, which is not the outcome of each document",
                endpoint.describe(&response)
            ))
        })
    }
}
