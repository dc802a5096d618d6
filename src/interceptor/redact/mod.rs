//! The `redact` interceptor. It takes any bytes in linear time, so it can also be run on dead letters.

mod escapes;
mod fields;
mod patterns;
mod search;

use ring::hmac;

use self::fields::Fields;
use self::patterns::Pattern;
use self::search::Search;
use super::Built;
use crate::api::{Counter, Environment, Interceptor, Verdict};
use crate::config::{Choice, Context, InterceptorType, Secret, Words, choose};
use crate::event::{Event, HeaderBuf};
use crate::unpack::is_compressed;

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "redact",
    aliases: &[],
    summary: "Masks or hashes named JSON fields, card numbers and e-mail addresses, and leaves JSON valid.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

const MIN_KEY_BYTES: usize = 16;
const HASH_BYTES: usize = 16;

crate::settings! {
    struct Settings {
        /// The JSON fields and headers whose values are taken out, such as `password user.ssn`. A name counts at
        /// any depth, in upper or lower case.
        "fields" fields: Option<Fields>;
        /// What is taken out wherever it stands: `card` numbers, `email` addresses, or both.
        "patterns" patterns: Option<Words>;
        /// What takes a secret's place: a `mask`, or a keyed `hash` that is the same for the same secret.
        "action" action: Action = "mask";
        /// The mask.
        "mask" mask: String = "[redacted]";
        /// The key of the hashes, of 16 bytes or more.
        "hashKey" key: Option<Secret>;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Mask,
    Hash,
}

impl Choice for Action {
    const CHOICES: &'static [(&'static str, Self)] = &[("mask", Self::Mask), ("hash", Self::Hash)];
}

struct Redactor {
    fields: Fields,
    patterns: Vec<Pattern>,
    mask: String,
    key: Option<hmac::Key>,
    changed: Counter,
}

fn build(context: &Context, env: &Environment) -> Built {
    let is_known =
        |key: &&str| *key == "type" || Settings::KEYS.iter().any(|known| known.names.contains(key));
    if let Some(key) = context.keys().find(|key| !is_known(key)) {
        let known = Vec::from_iter(Settings::KEYS.iter().map(|key| key.names[0])).join("`, `");
        return Err(context.error(
            key,
            format!("is not a key of `redact`, which has `{known}`; a slip here would leak secrets"),
        ));
    }
    let Settings { fields, patterns, action, mask, key } = Settings::read(context)?;
    let names = patterns
        .iter()
        .flat_map(|words| &words.0)
        .flat_map(|word| word.split(','))
        .filter(|name| !name.is_empty());
    let patterns: Result<Vec<_>, _> = names.map(|name| choose(name, Pattern::CHOICES)).collect();
    let patterns = patterns.map_err(|cause| context.error("patterns", cause))?;
    if fields.is_none() && patterns.is_empty() {
        return Err(context.error("type", "has nothing to take out; set `fields` or `patterns`"));
    }
    let key = match (action, key) {
        (Action::Mask, None) => None,
        (Action::Mask, Some(_)) => {
            return Err(context.error("action", "must be `hash`, since `hashKey` is set"));
        }
        (Action::Hash, Some(Secret(key))) if key.contains("${") => {
            return Err(
                context.error("hashKey", "has a `${` that nothing has replaced, and would be no secret")
            );
        }
        (Action::Hash, Some(Secret(key))) if key.len() >= MIN_KEY_BYTES => {
            Some(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
        }
        (Action::Hash, _) => {
            let why = "without a secret key, anyone could find a card number by trying them all";
            return Err(context.error("hashKey", format!("must have {MIN_KEY_BYTES} bytes or more: {why}")));
        }
    };
    let changed = env.counters.named("EventRedactedCount");
    Ok(Box::new(Redactor { fields: fields.unwrap_or_default(), patterns, mask, key, changed }))
}

impl Redactor {
    /// What takes the place of a secret.
    fn substitute(&self, secret: &[u8]) -> String {
        let Some(key) = &self.key else { return self.mask.clone() };
        hmac::sign(key, secret).as_ref()[..HASH_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Says whether anything was taken out.
    fn redact(&self, event: &mut Event) -> bool {
        let value = |key: &str, value: &str| match [b".", key.as_bytes()].concat() {
            path if self.fields.has(&path) => Some(self.substitute_field(value.as_bytes())),
            path => Some(
                String::from_utf8_lossy(&Search::under(self, path).redact(value.as_bytes())?).into_owned(),
            ),
        };
        let edits = Vec::from_iter(
            event.headers.view().iter().filter_map(|(key, old)| Some((key, value(key, old)?))),
        );
        let has_edits = !edits.is_empty();
        if has_edits {
            let edited = edits.iter().map(|(key, value)| (*key, value.as_str()));
            event.headers = HeaderBuf::from_iter(event.headers.view().iter().chain(edited));
        }
        let body =
            is_text(&event.body).then(|| Search::under(self, Vec::new()).redact(&event.body)).flatten();
        body.map(|body| event.body = body).is_some() || has_edits
    }
}

/// Not so UTF-16 and archives, in which no search would find anything.
fn is_text(body: &[u8]) -> bool {
    let is_utf_16 = matches!(
        body,
        [0xfe, 0xff, ..] | [0xff, 0xfe, ..] | [0, 1..=255, 0, 1..=255, ..] | [1..=255, 0, 1..=255, 0, ..]
    );
    !is_utf_16 && !is_compressed(body)
}

impl Interceptor for Redactor {
    fn intercept(&self, event: &mut Event) -> bool {
        self.decide(event) == Verdict::Keep
    }

    fn decide(&self, event: &mut Event) -> Verdict {
        if !is_text(&event.body) {
            return Verdict::DeadLetter(
                "the body is compressed or in UTF-16, and cannot be searched; have the source convert it"
                    .into(),
            );
        }
        if self.redact(event) {
            self.changed.add(1);
        }
        Verdict::Keep
    }

    fn mask(&self, event: &mut Event) {
        self.redact(event);
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
