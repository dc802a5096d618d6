//! Posting a batch's events, and reading from each status what becomes of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::body::BodyFormat;
use crate::api::{Answer, ComponentError, Refusal};
use crate::http::{Client, StatusCode};
use crate::sink::partly_sent::PartlySent;

/// These say that an event is at fault. Other refusals may be the server's or the configuration's.
const NEVER_ACCEPTED: [u16; 3] = [400, 413, 422];

/// For each path and query, which is empty for the endpoint's own, its events' indexes and items.
pub(super) type Requests = HashMap<String, Vec<(usize, Vec<u8>)>>;

/// What outlasts the sink's failures.
pub(super) struct Rules {
    pub format: BodyFormat,
    pub default_rollback: Option<bool>,
    pub rollback: BTreeMap<String, bool>,
    pub partly_sent: PartlySent,
}

impl Rules {
    fn sends_again(&self, status: StatusCode) -> bool {
        let (code, overrides) = (status.as_u16(), &self.rollback);
        match overrides.get(status.as_str()).or_else(|| overrides.get(&format!("{}XX", code / 100))) {
            Some(set) => *set,
            None if status.is_success() => false,
            None => self.default_rollback.unwrap_or(!NEVER_ACCEPTED.contains(&code)),
        }
    }
}

pub(super) struct Poster {
    pub client: Client,
    pub rules: Arc<Rules>,
}

impl Poster {
    /// Posts a request for each URL. The runner looks for the bad event in a refused batch.
    pub fn post_all(&self, requests: &Requests) -> Answer {
        let (partly_sent, mut delivered) = (&self.rules.partly_sent, Vec::new());
        let mut requests = Vec::from_iter(requests);
        requests.sort_by_key(|(_, items)| items[0].0);
        for (target, items) in requests {
            let (mut new, is_retry) = (Vec::with_capacity(items.len()), !partly_sent.is_empty());
            for (_, item) in items {
                let is_there = is_retry && partly_sent.claim(partly_sent.digest((target, item)));
                (if is_there { &mut delivered } else { &mut new }).push((target, item));
            }
            let failure = match self.post(target, &new) {
                Ok(None) => {
                    delivered.append(&mut new);
                    continue;
                }
                Ok(Some(refusal)) if self.rules.format.batch.is_none() => {
                    return Ok(vec![(items[0].0, refusal.to_string())]);
                }
                Ok(Some(refusal)) => refusal.into(),
                Err(outage) => outage,
            };
            partly_sent.note(delivered.iter().map(|event| partly_sent.digest(event)));
            return Err(failure);
        }
        Ok(Vec::new())
    }

    fn post(&self, target: &str, items: &[(&String, &Vec<u8>)]) -> Result<Option<Refusal>, ComponentError> {
        if items.is_empty() {
            return Ok(None);
        }
        let body = self
            .rules
            .format
            .join(items.iter().map(|(_, item)| &item[..]))
            .map_err(ComponentError::outage)?;
        let (endpoint, mut request) = (&self.client.endpoint, self.client.endpoint.post(&body));
        if !target.is_empty() {
            *request.uri_mut() = endpoint.uri_with(target).map_err(ComponentError::outage)?;
        }
        let response = self.client.send(&request)?;
        match response.status() {
            StatusCode::URI_TOO_LONG if !target.is_empty() => {
                Ok(Some(Refusal::Invalid(endpoint.describe(&response))))
            }
            status if self.rules.sends_again(status) => Err(endpoint.put_off(&response)),
            status if status.is_success() => Ok(None),
            StatusCode::PAYLOAD_TOO_LARGE => Ok(Some(Refusal::TooLarge(endpoint.describe(&response)))),
            _ => Ok(Some(Refusal::Invalid(endpoint.describe(&response)))),
        }
    }
}
