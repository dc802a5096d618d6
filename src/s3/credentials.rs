//! Where the keys come from that sign requests: the settings, or else the chain that AWS's own tools follow.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, Profile, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Sleep};
use ring::{digest, hmac};
use ureq::http::request::Parts;

use crate::api::ComponentError;
use crate::config::Secret;
use crate::fs::{FileSystem, RealFs};
use crate::http::{self, Endpoint, Request, Response};
use crate::runtime::Runtime;

type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_FILE_BYTES: u64 = 16 << 20;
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
    /// The environment, the profile, a web identity, the container's role and the machine's, in that order.
    Chain {
        profile: Option<String>,
    },
}

impl Credentials {
    /// The profile in `~/.aws`, with what the environment says of region and endpoint laid over it.
    pub(super) fn profile(&self) -> Result<Profile, String> {
        let config = match self {
            Self::Chain { profile: Some(name) } => SharedConfig::new().with_profile(name),
            _ => SharedConfig::new(),
        };
        let runtime = Runtime::without_threads().map_err(|error| error.to_string())?;
        let loaded =
            runtime.wait(Duration::MAX, config.load(&context())).map_err(|error| error.to_string())?;
        loaded.map_err(|error| format!("cannot read AWS's configuration files: {error}"))
    }
}

pub(super) struct Signer {
    inner: reqsign_core::Signer<Credential>,
    runtime: Runtime,
}

impl Signer {
    pub fn new(credentials: &Credentials, region: &str) -> Result<Self, ComponentError> {
        let signer = RequestSigner::new("s3", region);
        let inner = match credentials {
            Credentials::Keys { id, secret, token } => {
                let keys = StaticCredentialProvider::new(id, &secret.0);
                let keys = token.iter().fold(keys, |keys, token| keys.with_session_token(&token.0));
                reqsign_core::Signer::new(context(), keys, signer)
            }
            Credentials::Chain { profile } => {
                let chain = DefaultCredentialProvider::builder();
                // A profile that is named wins over keys in the environment.
                let chain = profile.iter().fold(chain, |chain, name| chain.no_env().with_profile(name));
                reqsign_core::Signer::new(context(), chain.build(), signer)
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

fn context() -> Context {
    let context = Context::new().with_env(OsEnv).with_crypto(Host).with_sleep(Host);
    context.with_file_read(Host).with_http_send(Host).with_command_execute(Host)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok((&RealFs as &dyn FileSystem).read_file(path.as_ref(), MAX_FILE_BYTES)?)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let failed = |error: ComponentError| Error::unexpected(error.to_string());
        let client = http::Client::new(&Arc::new(Endpoint::plain(request.uri().clone())), LIMITS);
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
        let output = std::process::Command::new(program).args(arguments).output()?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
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
