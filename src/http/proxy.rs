//! An HTTP proxy. It reads plain requests and passes them on, and tunnels those that use TLS.

use std::fmt;
use std::io::{self, Read, Write};

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{self, DefaultResolver, ResolvedSocketAddrs};
use ureq::unversioned::transport::NextTimeout;

const MAX_HEAD_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Proxy {
    pub uri: Uri,
    /// The user and password, in Base64.
    pub login: Option<String>,
}

impl Proxy {
    fn login_line(&self) -> String {
        self.login.iter().map(|login| format!("Proxy-Authorization: Basic {login}\r\n")).collect()
    }

    /// Has the proxy join the connection to `server`, a host and port.
    pub fn open_tunnel(&self, stream: &mut (impl Read + Write), server: &str) -> io::Result<()> {
        let request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{}\r\n", self.login_line());
        stream.write_all(request.as_bytes())?;
        let (mut head, mut byte) = (Vec::new(), [0]);
        // What follows the head is the server's.
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
            stream.read_exact(&mut byte)?;
            head.extend(byte);
        }
        let head = String::from_utf8_lossy(&head);
        let (_, status) = head.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default();
        if status.starts_with('2') {
            Ok(())
        } else {
            Err(io::Error::other(format!("the proxy answered {status}")))
        }
    }

    /// Puts the server, and the login, into the beginning of a request.
    pub fn address(&self, request: &[u8], server: &str) -> Vec<u8> {
        let after = |byte| memchr::memchr(byte, request).map_or(0, |at| at + 1);
        let (line, rest) = request.split_at(after(b'\n'));
        let (method, path) = line.split_at(after(b' ').min(line.len()));
        [method, b"http://", server.as_bytes(), path, self.login_line().as_bytes(), rest].concat()
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {}", self.uri.authority().map_or("", |it| it.as_str()))
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Finds the proxy's addresses in place of the server's, whose name only the proxy may know.
#[derive(Debug)]
pub(super) struct Resolver(pub Option<Proxy>);

impl resolver::Resolver for Resolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        DefaultResolver::default().resolve(self.0.as_ref().map_or(uri, |proxy| &proxy.uri), config, timeout)
    }
}
