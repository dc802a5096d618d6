//! Where the keys come from that sign requests: the settings, or else the chain that AWS's own tools follow.

use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, Profile, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Sleep};
use ring::{digest, hmac};
use rustix::fs::{MemfdFlags, memfd_create};
use ureq::http::request::Parts;

use super::Bucket;
use crate::api::ComponentError;
use crate::config::Secret;
use crate::fs::{FileSystem, RealFs};
use crate::http::{self, Endpoint, Request, Response};
use crate::runtime::Runtime;

type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_FILE_BYTES: u64 = 16 << 20;
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);
/// Where there is no metadata service, nothing answers.
const LIMITS: http::Limits = http::Limits {
    connect_timeout: Duration::from_secs(2),
    request_timeout: Duration::from_secs(10),
    max_response_bytes: 1 << 20,
};

#[derive(Clone)]
pub(crate) enum Credentials {
    Keys {
        id: String,
        secret: Secret,
        token: Option<Secret>,
    },
    /// The first of the `sources` that has any, in the order of [`Source::ALL`].
    Chain {
        profile: Option<String>,
        sources: Vec<Source>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Environment,
    /// Its keys, its single sign-on or its `credential_process`.
    Profile,
    WebIdentity,
    /// The container's or the machine's.
    Role,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Environment, Self::Profile, Self::WebIdentity, Self::Role];
}

impl Credentials {
    /// Reads the profile in `~/.aws`, with what the environment says of region and endpoint laid over it. Narrows a
    /// chain, so that a login which was meant and fails does not turn into another.
    pub(super) fn resolve(mut self) -> Result<(Profile, Self), String> {
        let config = match &self {
            Self::Chain { profile: Some(name), .. } => SharedConfig::new().with_profile(name),
            _ => SharedConfig::new(),
        };
        let runtime = Runtime::without_threads().map_err(|error| error.to_string())?;
        let loaded =
            runtime.wait(Duration::MAX, config.load(&context(None))).map_err(|error| error.to_string())?;
        let profile = loaded.map_err(|error| format!("cannot read AWS's configuration files: {error}"))?;
        let Self::Chain { profile: named, sources } = &mut self else { return Ok((profile, self)) };
        if named.is_some() {
            sources.retain(|source| *source != Source::Environment);
        }
        let has_variables = std::env::var_os("AWS_ACCESS_KEY_ID").is_some_and(|id| !id.is_empty());
        if has_variables && sources.contains(&Source::Environment) {
            *sources = vec![Source::Environment];
        } else if sources.contains(&Source::Profile) {
            let (name, has) =
                (profile.name(), |keys: &[&str]| keys.iter().any(|key| profile.get(key).is_some()));
            if has(&["source_profile", "credential_source"]) {
                return Err(format!(
                    "AWS's profile `{name}` assumes a role, which logchute cannot do itself; name a profile with \
                     `credential_process = aws configure export-credentials --profile {name}`"
                ));
            } else if has(&["aws_access_key_id", "credential_process", "sso_role_name"]) {
                *sources = vec![Source::Profile];
            } else if has(&["web_identity_token_file"]) {
                *sources = vec![Source::WebIdentity];
            } else if name != "default" && !has(&["region", "endpoint_url"]) {
                return Err(format!(
                    "AWS's profile `{name}` is not in the files that the agent's user has in `~/.aws`"
                ));
            }
        }
        Ok((profile, self))
    }
}

pub(super) struct Signer {
    inner: reqsign_core::Signer<Credential>,
    runtime: Runtime,
}

impl Signer {
    pub fn new(bucket: &Bucket) -> Result<Self, ComponentError> {
        let (context, signer) =
            (context(Some(bucket.endpoint.clone())), RequestSigner::new("s3", &bucket.region));
        let inner = match &bucket.credentials {
            Credentials::Keys { id, secret, token } => {
                let keys = StaticCredentialProvider::new(id, &secret.0);
                let keys = token.iter().fold(keys, |keys, token| keys.with_session_token(&token.0));
                reqsign_core::Signer::new(context, keys, signer)
            }
            Credentials::Chain { profile, sources } => {
                let chain = profile
                    .iter()
                    .fold(DefaultCredentialProvider::builder(), |it, name| it.with_profile(name));
                let unwanted = Source::ALL.into_iter().filter(|source| !sources.contains(source));
                let chain = unwanted.fold(chain, |chain, source| match source {
                    Source::Environment => chain.no_env(),
                    Source::Profile => chain.no_profile().no_sso().no_process(),
                    Source::WebIdentity => chain.no_web_identity(),
                    Source::Role => chain.no_ecs().no_imds(),
                });
                reqsign_core::Signer::new(context, chain.build(), signer)
            }
        };
        Ok(Self { inner, runtime: Runtime::without_threads().map_err(ComponentError::outage)? })
    }

    /// The signature covers the body, so the store checks that it arrives intact.
    pub fn sign(&self, head: &mut Parts, body: &[u8]) -> Result<(), ComponentError> {
        let sum = String::from_iter(
            digest::digest(&digest::SHA256, body).as_ref().iter().map(|it| format!("{it:02x}")),
        );
        head.headers.insert("x-amz-content-sha256", sum.try_into().expect("hex digits fit a header"));
        let signed =
            self.runtime.wait(Duration::MAX, self.inner.sign(head, None)).map_err(ComponentError::outage)?;
        signed.map_err(|error| {
            ComponentError::outage(format!(
                "found no credentials for S3 ({error}); set the keys, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or a profile, or give the machine a role"
            ))
        })
    }
}

/// What the library needs of this machine. Its calls block, which is what their callers want.
#[derive(Debug)]
struct Host;

fn context(store: Option<Endpoint>) -> Context {
    let context = Context::new().with_env(OsEnv).with_crypto(Host).with_sleep(Host);
    context.with_file_read(Host).with_http_send(Network { store }).with_command_execute(Host)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok((&RealFs as &dyn FileSystem).read_file(path.as_ref(), MAX_FILE_BYTES)?)
    }
}

/// Asks AWS's services through the store's proxy. Those of the machine itself have no TLS, and are asked directly.
struct Network {
    store: Option<Endpoint>,
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Network")
    }
}

impl HttpSend for Network {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let failed = |error: ComponentError| Error::unexpected(error.to_string());
        let beside = self.store.as_ref().filter(|_| request.uri().scheme_str() == Some("https"));
        let client = http::Client::new(&Arc::new(Endpoint::plain(request.uri().clone(), beside)), LIMITS);
        let (head, body) = request.into_parts();
        let answer = client.map_err(|error| failed(error.into()))?.send(&Request::from_parts(head, &body));
        let (head, body) = answer.map_err(failed)?.into_parts();
        Ok(Response::from_parts(head, body.map_err(|_| Error::unexpected("an answer was cut short"))?.into()))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput> {
        // A file, since a pipe would stay open for as long as any child of the program runs.
        let mut output =
            std::fs::File::from(memfd_create("credentials", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
        let mut child =
            Command::new(program).args(arguments).stdin(Stdio::null()).stdout(output.try_clone()?).spawn()?;
        let started = Instant::now();
        while child.try_wait()?.is_none() {
            if started.elapsed() > PROGRAM_TIMEOUT || output.metadata()?.len() > LIMITS.max_response_bytes {
                log::warn!(
                    "{program} ran too long or printed too much for a `credential_process`, and is ended"
                );
                child.kill()?;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut stdout = Vec::new();
        output.rewind().and_then(|()| output.take(LIMITS.max_response_bytes).read_to_end(&mut stdout))?;
        Ok(CommandOutput { status: child.wait()?.code().unwrap_or(-1), stdout, stderr: Vec::new() })
    }
}

impl Sleep for Host {
    async fn sleep(&self, time: Duration) -> Result<()> {
        std::thread::sleep(time);
        Ok(())
    }
}

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    Ok(bytes.as_ref().try_into().expect("each algorithm has its own length"))
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}
