//! The bulk API: many documents in a request, and an outcome for each.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;

use crate::api::{Answer, ComponentError, Refusal};
use crate::http::{Client, StatusCode};
use crate::sink::partly_sent::{Digest, PartlySent};

/// While the server is too busy for some documents, only those are sent again, after these pauses.
const PAUSES_MILLIS: [u64; 5] = [50, 200, 500, 1000, 2000];
const SYNC_MILLIS: u64 = 2000;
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
/// With these words in them, those errors befall every document.
const INDEX_FAULTS: [&str; 2] = ["_id must be unset", "Failed to parse mapping"];

#[derive(Default)]
pub(super) struct Documents {
    /// For each, what follows the action's name in a request: its index and id, and its own line.
    pub bytes: Vec<u8>,
    pub places: Vec<Place>,
}

pub(super) struct Place {
    /// Among the events that were written.
    pub index: usize,
    pub bytes: Range<usize>,
    /// Set if it has no id.
    pub digest: Option<Digest>,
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
    #[serde(default)]
    header: serde_json::Value,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.kind, self.reason.as_deref().unwrap_or_default())?;
        self.caused_by.iter().try_for_each(|cause| write!(f, "; {cause}"))
    }
}

impl Fault {
    /// Whether the document is to blame, and not its index or the cluster.
    fn is_documents(&self) -> bool {
        let text = self.to_string();
        let is_listed = NEVER_ACCEPTED.iter().any(|(kind, words)| self.kind == *kind && text.contains(words));
        let is_processors =
            self.header.get("processor_type").is_some() || self.kind == "fail_processor_exception";
        (is_listed || is_processors) && !INDEX_FAULTS.iter().any(|words| text.contains(words))
    }
}

/// The server knows an id before that document is on its disk, so a conflict alone is no acknowledgement.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Create,
    /// Writing a document over itself waits until it is on disk.
    Overwrite,
    /// Where that is not allowed, the document must still be there after the time that a sync takes.
    CreateAgain,
}

pub(super) struct Cluster {
    pub nodes: Vec<Client>,
    pub memory: Arc<Memory>,
    /// What follows a node's own path.
    pub target: String,
}

/// What outlasts the sink's failures.
#[derive(Default)]
pub(super) struct Memory {
    /// Counts the failures, each of which moves on to the next node.
    turn: AtomicUsize,
    pub partly_sent: PartlySent,
}

impl Cluster {
    pub fn store(&self, documents: &Documents) -> Answer {
        let partly_sent = &self.memory.partly_sent;
        let mut is_stored = Vec::from_iter(
            documents.places.iter().map(|it| it.digest.is_some_and(|it| partly_sent.claim(it))),
        );
        self.store_rest(documents, &mut is_stored).inspect_err(|_| {
            partly_sent.note(
                documents
                    .places
                    .iter()
                    .zip(is_stored)
                    .filter_map(|(it, is_stored)| it.digest.filter(|_| is_stored)),
            )
        })
    }

    fn store_rest(&self, documents: &Documents, is_stored: &mut [bool]) -> Answer {
        let missing = (0..is_stored.len()).filter(|number| !is_stored[*number]);
        let mut pending = Vec::from_iter(missing.map(|number| (number, Action::Create)));
        let (mut rejected, mut unplaced, mut pauses) = (Vec::new(), None, PAUSES_MILLIS.iter());
        while !pending.is_empty() {
            let (node, items) = self.send(documents, &pending)?;
            let (sent, mut busy) = (std::mem::take(&mut pending), None);
            for (&(number, action), Item { create: Outcome { status, error } }) in sent.iter().zip(items) {
                let (fault, endpoint) = (error.unwrap_or_default(), &node.endpoint);
                let reason = || {
                    format!(
                        "{} answered {status}: {}",
                        endpoint.origin,
                        endpoint.quote(fault.to_string().as_bytes())
                    )
                };
                let is_known = fault.kind == "version_conflict_engine_exception";
                match (status, action) {
                    (200..300, _) if fault.kind.is_empty() => is_stored[number] = true,
                    (409, Action::Create) if is_known => pending.push((number, Action::Overwrite)),
                    (400 | 403, Action::Overwrite) => pending.push((number, Action::CreateAgain)),
                    (409, Action::CreateAgain) if is_known => is_stored[number] = true,
                    (429 | 502..=504, _) => {
                        pending.push((number, action));
                        busy = busy.or_else(|| Some(reason()));
                    }
                    _ if fault.is_documents() => rejected.push((documents.places[number].index, reason())),
                    _ => unplaced = unplaced.or_else(|| Some(reason())),
                }
            }
            if pending != sent {
                pauses = PAUSES_MILLIS.iter();
            }
            let pause =
                busy.map(|reason| pauses.next().ok_or_else(|| ComponentError::outage(reason))).transpose()?;
            let sync =
                pending.iter().any(|(_, action)| *action == Action::CreateAgain).then_some(&SYNC_MILLIS);
            pause.max(sync).into_iter().for_each(|millis| std::thread::sleep(Duration::from_millis(*millis)));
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
            body.extend(if *action == Action::Overwrite { &b"{\"index\":"[..] } else { b"{\"create\":" });
            body.extend(&documents.bytes[documents.places[*number].bytes.clone()]);
        }
        let turn = self.memory.turn.load(Relaxed);
        let node = &self.nodes[turn % self.nodes.len()];
        let items = self.exchange(node, &body, pending.len());
        // Requests that fail together move on once.
        self.memory.turn.fetch_max(turn + usize::from(items.is_err()), Relaxed);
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
