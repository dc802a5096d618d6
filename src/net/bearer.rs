//! Demanding a bearer token of those who send over HTTP.

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use ring::digest::{SHA256, digest};

use super::ListenConfig;
use crate::config::{ConfigError, Context, Key, Secret};

const KEY: &str = "bearerToken";

crate::settings! {
    struct Settings {
        /// The token that each request must have, as `Authorization: Bearer TOKEN`. With several, separated by
        /// spaces, any one will do.
        "bearerToken" tokens: Option<Secret>;
    }
}

/// The tokens' digests, so that the time which a comparison takes tells nothing of a token.
pub(crate) struct BearerTokens(Vec<Vec<u8>>);

impl BearerTokens {
    pub const KEYS: &[Key] = Settings::KEYS;

    /// `None` if no token is demanded.
    pub fn read(context: &Context, listen: &ListenConfig) -> Result<Option<Self>, ConfigError> {
        let Some(Secret(tokens)) = Settings::read(context)?.tokens else {
            let is_empty = context.keys().any(|key| key == KEY);
            return if is_empty {
                Err(context.error(KEY, "is empty; give a token, or remove the key to let anyone send"))
            } else {
                Ok(None)
            };
        };
        if tokens.split_whitespace().any(|token| token.eq_ignore_ascii_case("bearer")) {
            return Err(context.error(KEY, "must be the token alone, without the word `Bearer`"));
        }
        // Otherwise a comment, or a variable that is not set, would be a token that anyone can guess.
        if tokens.contains(|next: char| {
            !next.is_ascii_alphanumeric() && !next.is_whitespace() && !"-._~+/=".contains(next)
        }) {
            return Err(context.error(KEY, "may have only letters, digits and `-._~+/=`; is there a comment in it, or a `${…}` that is not set?"));
        }
        let is_local = listen.host == "localhost"
            || listen.host.parse().is_ok_and(|host: std::net::IpAddr| host.is_loopback());
        if listen.tls.is_none() && !is_local {
            context.warn(KEY, "crosses the network in the clear; set `ssl = true`");
        }
        Ok(Some(Self(tokens.split_whitespace().map(|token| fingerprint(token.as_bytes())).collect())))
    }

    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"Bearer ") && self.0.contains(&fingerprint(token.trim_ascii()))
        })
    }
}

fn fingerprint(token: &[u8]) -> Vec<u8> {
    digest(&SHA256, token).as_ref().to_vec()
}
