//! Where requests go and the headers that they carry, of which much may be secret.

use std::sync::Arc;

use base64::Engine;
use ureq::http::header::{AUTHORIZATION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, UPGRADE};
use ureq::http::uri::InvalidUri;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use url::Url;

use super::Body;
use super::pause::Pause;
use super::proxy::Proxy;
use crate::api::ComponentError;
use crate::config::{ConfigError, Context, Secret, Table};
use crate::tls;

/// These say how the body is sent, which the client decides.
const RESERVED: [HeaderName; 4] = [CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, UPGRADE];
/// Hiding anything shorter would make an answer unreadable.
const MIN_SECRET_BYTES: usize = 4;
/// A shorter part of a path is taken for a word, and a longer one for a token.
const MIN_TOKEN_BYTES: usize = 12;
const MAX_QUOTED_CHARS: usize = 300;

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub uri: Uri,
    /// The URL without what may be secret.
    pub origin: String,
    headers: HeaderMap,
    /// The longest first, so that none is left in pieces.
    secrets: Vec<String>,
    pub(super) tls: Option<tls::Client>,
    pub(super) proxy: Option<Proxy>,
    /// It outlasts the clients, which a sink makes anew after each failure.
    pub(super) pause: Arc<Pause>,
}

impl Endpoint {
    /// Checks the `url` that `url_key` holds, and the `headers.*` keys, and reads the TLS keys.
    pub fn read(
        context: &Context,
        url_key: &str,
        url: &Secret,
        configured: &Table<Secret>,
    ) -> Result<Self, ConfigError> {
        let not_url = |cause: &dyn std::fmt::Display| {
            context.error(url_key, format!("is not an http or https URL: {cause}"))
        };
        let mut url = Url::parse(&url.0).map_err(|cause| not_url(&cause))?;
        match (url.scheme(), context.get("ssl")?) {
            ("http", Some(true)) => return Err(context.error("ssl", "needs an `https` endpoint")),
            ("http" | "https", _) => {}
            _ => return Err(not_url(&"it must begin with http:// or https://")),
        }
        let mut secrets = secrets_in(&url);
        let mut headers = HeaderMap::new();
        for name in context.child("headers").keys() {
            let key = format!("headers.{name}");
            // A secret that came out empty must not turn into a request without it.
            let text = &configured.0.get(name).ok_or_else(|| context.error(&key, "has no value"))?.0;
            headers.insert(header_name(context, &key, name)?, header_value(context, &key, text)?);
            secrets.extend(
                text.split([' ', '=', ';']).next_back().into_iter().chain([&**text]).map(String::from),
            );
        }
        if let Some(credentials) = take_credentials(&mut url) {
            let encoded = base64::prelude::BASE64_STANDARD.encode(&credentials);
            let value = header_value(context, url_key, &format!("Basic {encoded}"))?;
            if headers.insert(AUTHORIZATION, value).is_some() {
                let cause =
                    format!("cannot be sent along with the user and password in `{url_key}`; remove one");
                return Err(context.error("headers.Authorization", cause));
            }
            // Without a password, the user's name is a token.
            let token = credentials
                .split_once(':')
                .map(|(user, password)| if password.is_empty() { user } else { password });
            secrets.extend(token.map(String::from));
            secrets.push(encoded);
        }
        let uri = url.as_str().parse().map_err(|cause| not_url(&cause))?;
        let tls = tls::Client::from_context(context, url.scheme() == "https")?;
        let origin = url.origin().ascii_serialization();
        let mut endpoint =
            Self { uri, origin, headers, secrets: Vec::new(), tls, proxy: None, pause: Arc::default() };
        endpoint.hide(secrets);
        Ok(endpoint)
    }

    /// One at a URL that is no secret, with no headers, and TLS as the system has it. It shares the proxy of `beside`.
    #[cfg(feature = "s3")]
    pub fn plain(uri: Uri, beside: Option<&Self>) -> Self {
        let tls = (uri.scheme_str() == Some("https")).then(tls::Client::default);
        let ((origin, headers, secrets), proxy) =
            (Default::default(), beside.and_then(|it| it.proxy.clone()));
        Self { uri: uri.clone(), origin, headers, secrets, tls, proxy, pause: Arc::default() }.moved_to(uri)
    }

    /// The same at another URL, of the same scheme.
    #[cfg(feature = "s3")]
    pub fn moved_to(&self, uri: Uri) -> Self {
        let host = uri.authority().map_or("", |it| it.as_str());
        Self { origin: format!("{}://{host}", uri.scheme_str().unwrap_or("http")), uri, ..self.clone() }
    }

    /// Keeps these out of what it quotes.
    pub fn hide(&mut self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.extend(secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES));
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Has requests go through the proxy whose URL `key` holds, if any.
    pub fn use_proxy(
        &mut self,
        context: &Context,
        key: &str,
        url: Option<&Secret>,
    ) -> Result<(), ConfigError> {
        let Some(url) = url else { return Ok(()) };
        let url = Url::parse(&url.0).ok().filter(|url| url.scheme() == "http");
        let mut url =
            url.ok_or_else(|| context.error(key, "is not a URL such as `http://proxy.example.com:3128`"))?;
        let login = take_credentials(&mut url).map(|it| (base64::prelude::BASE64_STANDARD.encode(&it), it));
        if let Some((encoded, plain)) = &login {
            self.hide([encoded.clone(), plain.split_once(':').unwrap_or_default().1.to_owned()]);
        }
        let uri = url.as_str().parse().map_err(|cause| context.error(key, cause))?;
        self.proxy = Some(Proxy { uri, login: login.map(|(encoded, _)| encoded) });
        Ok(())
    }

    /// Sends the token that `key` holds as every request's `Authorization`.
    #[cfg(feature = "elasticsearch")]
    pub fn log_in(
        &mut self,
        context: &Context,
        key: &str,
        scheme: &str,
        token: &str,
    ) -> Result<(), ConfigError> {
        self.hide([token.to_owned()]);
        match self.headers.insert(AUTHORIZATION, header_value(context, key, &format!("{scheme} {token}"))?) {
            Some(_) => {
                Err(context
                    .error(key, "is a second login, beside one in the URL or in `headers.`; remove one"))
            }
            None => Ok(()),
        }
    }

    /// The URL's origin with this path and query.
    pub fn uri_with(&self, path_and_query: &str) -> Result<Uri, InvalidUri> {
        format!("{}{path_and_query}", self.origin).parse()
    }

    /// Adds the header that `key` holds to every request, unless a `headers.*` key sets it.
    pub fn default_header(
        &mut self,
        context: &Context,
        key: &str,
        name: HeaderName,
        text: &str,
    ) -> Result<(), ConfigError> {
        self.headers.entry(name).or_insert(header_value(context, key, text)?);
        Ok(())
    }

    /// A POST to the URL, with the headers. The caller may change its method, path and headers.
    pub fn post<'a>(&self, body: &'a [u8]) -> Request<&'a [u8]> {
        let (mut head, ()) = Request::new(()).into_parts();
        (head.method, head.uri, head.headers) = (Method::POST, self.uri.clone(), self.headers.clone());
        Request::from_parts(head, body)
    }

    /// Who answered what, for the log or a dead letter.
    pub fn describe(&self, response: &Response<Body>) -> String {
        let (Ok(body) | Err(body)) = response.body();
        match self.quote(body) {
            quote if quote.is_empty() => format!("{} answered {}", self.origin, response.status()),
            quote => format!("{} answered {}: {quote}", self.origin, response.status()),
        }
    }

    /// The outage that an answer means. If it has `Retry-After`, requests fail unsent until then.
    pub fn put_off(&self, response: &Response<Body>) -> ComponentError {
        self.pause.note(response, || self.describe(response));
        ComponentError::outage(self.describe(response))
    }

    /// The beginning of a server's answer, as one line that is safe to log. Servers repeat what they were sent.
    pub fn quote(&self, answer: &[u8]) -> String {
        let text = String::from_utf8_lossy(answer).into_owned();
        let text = self.secrets.iter().fold(text, |text, secret| text.replace(secret, "(secret)"));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(MAX_QUOTED_CHARS).collect()
    }
}

fn header_name(context: &Context, key: &str, name: &str) -> Result<HeaderName, ConfigError> {
    match HeaderName::try_from(name) {
        Ok(name) if RESERVED.contains(&name) => Err(context.error(key, "is set by the sink; remove it")),
        parsed => parsed.map_err(|_| context.error(key, "does not end in the name of an HTTP header")),
    }
}

fn header_value(context: &Context, key: &str, text: &str) -> Result<HeaderValue, ConfigError> {
    let cause = "has a line break or another control character, which an HTTP header cannot hold";
    let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| context.error(key, cause))?;
    value.set_sensitive(true);
    Ok(value)
}

/// The query's values, as written and decoded, and the long parts of the path.
fn secrets_in(url: &Url) -> Vec<String> {
    let written = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.splitn(2, '=').last());
    let tokens = url.path().split('/').filter(|part| part.len() >= MIN_TOKEN_BYTES);
    let decoded = url.query_pairs().map(|(_, value)| value.into_owned());
    written.chain(tokens).map(String::from).chain(decoded).collect()
}

/// Removes `user:password` from the URL, and decodes it.
fn take_credentials(url: &mut Url) -> Option<String> {
    let user = Some(url.username()).filter(|user| !user.is_empty() || url.password().is_some())?;
    // This decoder is for forms, in which three more characters have a meaning.
    let pair =
        format!("{user}:{}", url.password().unwrap_or_default()).replace('+', "%2B").replace('&', "%26");
    let pair = url::form_urlencoded::parse(pair.replace('=', "%3D").as_bytes()).next()?.0.into_owned();
    url.set_password(None).and(url.set_username("")).ok()?;
    Some(pair)
}
