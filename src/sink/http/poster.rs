//! Posting a batch's events, and reading from each status what becomes of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::body::BodyFormat;
use crate::api::{Answer, ComponentError, Refusal};
use crate::http::{Client, StatusCode};

/// These say that an event is at fault. Other refusals may be the server's or the configuration's.
const NEVER_ACCEPTED: [u16; 3] = [400, 413, 422];

/// For each path and query, which is empty for the endpoint's own, its events' indexes and items.
pub(super) type Requests = HashMap<String, Vec<(usize, Vec<u8>)>>;

pub(super) struct Rules {
    pub format: BodyFormat,
    pub default_rollback: Option<bool>,
    pub rollback: BTreeMap<String, bool>,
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
    /// The runner looks for the bad event in a refused batch. Once a part of the batch is delivered, that would
    /// repeat the part, so the rest is split here.
    pub fn post_all(&self, requests: &Requests) -> Answer {
        let mut pending = Vec::from_iter(requests.iter().map(|(target, items)| (target, &items[..])));
        pending.sort_by_key(|(_, items)| std::cmp::Reverse(items[0].0));
        let (mut rejected, mut is_untouched) = (Vec::new(), self.rules.format.batch.is_some());
        while let Some((target, items)) = pending.pop() {
            match (self.post(target, items)?, items) {
                (None, _) => is_untouched = false,
                (Some(refusal), _) if is_untouched => return Err(refusal.into()),
                (Some(refusal), [(index, _)]) => rejected.push((*index, refusal.to_string())),
                (Some(_), _) => {
                    let (first, second) = items.split_at(items.len() / 2);
                    pending.extend([(target, second), (target, first)]);
                }
            }
        }
        Ok(rejected)
    }

    fn post(&self, target: &str, items: &[(usize, Vec<u8>)]) -> Result<Option<Refusal>, ComponentError> {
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
            status if self.rules.sends_again(status) => Err(endpoint.put_off(&response)),
            status if status.is_success() => Ok(None),
            StatusCode::PAYLOAD_TOO_LARGE => Ok(Some(Refusal::TooLarge(endpoint.describe(&response)))),
            _ => Ok(Some(Refusal::Invalid(endpoint.describe(&response)))),
        }
    }
}
