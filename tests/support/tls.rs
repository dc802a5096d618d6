//! Keys and certificates, made by OpenSSL and by Java's keytool.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{QUICK_JVM, command, succeed};

/// The password of the stores that [`keytool`] writes.
pub const STORE_PASSWORD: &str = "changeit";

/// The arguments that have `openssl` write `PATH.key` and `PATH.crt`, self-signed unless `more` names a signer.
pub fn certificate_arguments(path: &str, common_name: &str, more: &str) -> String {
    format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={common_name} \
         -keyout {path}.key -out {path}.crt {more}"
    )
}

/// An authority `ca`, which has signed `server` (for 127.0.0.1), `elsewhere` and `client`; and `own`,
/// which has signed itself. `NAME.pem` has the key and certificate, and `NAME.crt` only the certificate.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        let signed = |name: &str| {
            format!(
                "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={name}"
            )
        };
        let extras = [("ca", String::new()), ("own", String::new()), ("server", signed("IP:127.0.0.1"))];
        for (name, extra) in
            extras.into_iter().chain(["elsewhere", "client"].map(|name| (name, signed("DNS:other.test"))))
        {
            files.openssl(&certificate_arguments(name, name, &extra));
            let parts = ["key", "crt"].map(|part| fs::read(files.path(&format!("{name}.{part}"))).unwrap());
            fs::write(files.path(&format!("{name}.pem")), parts.concat()).unwrap();
        }
        files
    }

    #[track_caller]
    pub fn openssl(&self, arguments: &str) {
        succeed(command(&format!("openssl {arguments}")).current_dir(self.dir()));
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Settings with TLS on, in which an `@` that begins a value stands for the directory.
    pub fn settings(&self, settings: &str) -> String {
        format!("ssl = true; {}", settings.replace("= @", &format!("= {}/", self.dir().display())))
    }
}

/// Runs keytool in `dir` on the store `name`, whose ending gives its type.
#[track_caller]
pub fn keytool(dir: &Path, name: &str, arguments: &str) {
    let kind = if name.ends_with(".jks") { "JKS" } else { "PKCS12" };
    let mut keytool = Command::new("keytool");
    keytool.args(QUICK_JVM.map(|flag| format!("-J{flag}"))).args(arguments.split_whitespace());
    keytool.args(["-noprompt", "-keystore", name, "-storetype", kind, "-storepass", STORE_PASSWORD]);
    succeed(keytool.current_dir(dir));
}

/// Has keytool write a store with a self-signed key for 127.0.0.1.
#[track_caller]
pub fn make_store(dir: &Path, name: &str) {
    let key = format!("-keyalg EC -ext san=ip:127.0.0.1 -dname CN={name} -keypass {STORE_PASSWORD}");
    keytool(dir, name, &format!("-genkeypair {key}"));
}
