//! Database URLs, in JDBC's form and in the databases' own.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::Connection;
use super::mysql::{self, MySql};
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use crate::api::ComponentError;
use crate::config::{ConfigError, Context, Secret, choose};
use crate::fs::{At, FileSystem, Open, Privacy, parent_dir};
use crate::tls::{self, Store, Verify};

const FORMS: &str = "use `jdbc:sqlite:/path/to/file`, `jdbc:postgresql://host:5432/database` or, for a sink, \
                     `jdbc:mysql://host:3306/database`";

/// A user and password from keys of their own, which win over the URL's.
pub(crate) struct Credentials {
    pub user: Option<String>,
    pub password: Option<Secret>,
}

#[derive(Clone)]
pub(crate) enum Address {
    Sqlite(PathBuf),
    Postgres(Box<(Config, tls::Client)>),
    MySql(Box<mysql::Server>),
}

impl Address {
    /// Parses the URL that `key` holds. Errors never repeat it, since it may hold a password.
    pub fn parse(
        context: &Context,
        key: &str,
        url: &Secret,
        login: Credentials,
    ) -> Result<Self, ConfigError> {
        let url = url.0.strip_prefix("jdbc:").unwrap_or(&url.0);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let address = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => parse_sqlite(rest),
            "postgresql" | "postgres" => parse_postgres(rest, login),
            "mysql" => mysql::Server::parse("MySQL", rest, login).map(|it| Self::MySql(it.into())),
            "mariadb" => mysql::Server::parse("MariaDB", rest, login).map(|it| Self::MySql(it.into())),
            "derby" => Err(format!("Derby cannot be read; drain it with Flume, and then {FORMS}")),
            _ => Err(format!("names no database that is supported; {FORMS}")),
        };
        let address = address.map_err(|cause| context.error(key, cause))?;
        if has_stray_password(rest) {
            return Err(context.error(key, "has a `password` that belongs after a `?`, or after a `&` there"));
        }
        match &address {
            Self::Sqlite(_) => {}
            Self::Postgres(server) => tls::check_files(context, key, server.1.config())?,
            Self::MySql(server) => tls::check_files(context, key, server.tls.config())?,
        }
        Ok(address)
    }

    /// Names the database in messages.
    pub fn describe(&self) -> Arc<str> {
        match self {
            Self::Sqlite(path) => format!("SQLite database {}", path.display()).into(),
            Self::Postgres(server) => {
                let config = &server.0;
                let host = match config.get_hosts().first() {
                    Some(Host::Tcp(name)) => name.clone(),
                    Some(Host::Unix(dir)) => dir.display().to_string(),
                    None => String::new(),
                };
                let port = config.get_ports().first().unwrap_or(&5432);
                let name = config.get_dbname().or(config.get_user()).unwrap_or_default();
                format!("PostgreSQL database {name} at {host}:{port}").into()
            }
            Self::MySql(server) => server.name.as_str().into(),
        }
    }

    /// Connects. A new SQLite file gets `privacy`. `timeout` bounds each wait for the database.
    pub fn connect(
        &self,
        fs: &dyn FileSystem,
        privacy: Privacy,
        timeout: Duration,
    ) -> Result<Box<dyn Connection>, ComponentError> {
        Ok(match self {
            Self::Sqlite(path) => {
                if !fs.exists(path).at("find", path)? {
                    let dir = parent_dir(path).unwrap_or(path);
                    fs.create_dirs(dir, privacy).at("create", dir)?;
                    match fs.open(path, Open::CreateNew(privacy)) {
                        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                        created => drop(created.at("create", path)?),
                    }
                    fs.sync_dir(dir).at("sync", dir)?;
                }
                Box::new(Sqlite::open(path, self.describe(), timeout)?)
            }
            Self::Postgres(server) => {
                let tls = server.1.config().map_err(ComponentError::setup)?;
                Box::new(Postgres::connect(server.0.clone(), &tls, self.describe(), timeout)?)
            }
            Self::MySql(server) => Box::new(MySql::connect(server, self.describe(), timeout)?),
        })
    }
}

/// Picks an option's choice. The error does not show the value, since after a wrong separator it holds the options
/// that follow.
pub(super) fn choose_unseen<T: Copy>(option: &str, value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choose(value, choices).map_err(|_| {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()));
        format!("has a `{option}` that is none of: {}", names.join(", "))
    })
}

/// After a wrong separator it is part of a name, which our messages and the server's show.
fn has_stray_password(url: &str) -> bool {
    let (server, query) = url.split_once('?').unwrap_or((url, ""));
    let values = query.split('&').filter_map(|option| Some(option.split_once('=')?.1));
    values.chain([server]).any(|text| text.to_ascii_lowercase().contains("password="))
}

fn parse_sqlite(rest: &str) -> Result<Address, String> {
    let path = rest.strip_prefix("file:").unwrap_or(rest);
    let path = path.strip_prefix("//").unwrap_or(path);
    if path.is_empty() || path.starts_with(':') || path.contains('?') {
        return Err("must name a file, with no options, as in `jdbc:sqlite:/var/lib/logs.db`".into());
    }
    Ok(Address::Sqlite(path.into()))
}

fn parse_postgres(rest: &str, login: Credentials) -> Result<Address, String> {
    let (server, query) = rest.split_once('?').unwrap_or((rest, ""));
    let parsed = server.starts_with("//").then(|| format!("postgresql:{server}").parse::<Config>().ok());
    let mut config = parsed.flatten().ok_or("is not of the form `jdbc:postgresql://host:5432/database`")?;
    let mut others = HashMap::new();
    config.application_name("logchute");
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match key.as_ref() {
            "user" => _ = config.user(&*value),
            "password" => _ = config.password(&*value),
            "host" => _ = config.host(&*value),
            "port" => _ = config.port(value.parse().map_err(|_| "has a `port` that is no port number")?),
            "ApplicationName" | "application_name" => _ = config.application_name(&*value),
            "currentSchema" => {
                let schemas = value.replace('\\', "\\\\").replace(' ', "\\ ");
                config.options(format!("-c search_path={schemas}"));
            }
            _ => _ = others.insert(key.into_owned(), value.into_owned()),
        }
    }
    if let Some(user) = login.user {
        config.user(user);
    }
    if let Some(password) = login.password {
        config.password(password.0);
    }
    if config.get_hosts().is_empty() {
        return Err("names no host".into());
    }
    let (mode, client) = parse_security(others)?;
    config.ssl_mode(mode);
    Ok(Address::Postgres(Box::new((config, client))))
}

fn parse_security(mut options: HashMap<String, String>) -> Result<(SslMode, tls::Client), String> {
    const SWITCH: &[(&str, bool)] = &[("true", true), ("", true), ("false", false)];
    const MODES: &[(&str, (SslMode, Verify))] = &[
        ("disable", (SslMode::Disable, Verify::Nothing)),
        ("allow", (SslMode::Prefer, Verify::Nothing)),
        ("prefer", (SslMode::Prefer, Verify::Nothing)),
        ("require", (SslMode::Require, Verify::Nothing)),
        ("verify-ca", (SslMode::Require, Verify::Chain)),
        ("verify-full", (SslMode::Require, Verify::Full)),
    ];
    let [ssl, mode, root, certificate, key, password] =
        ["ssl", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword"]
            .map(|name| options.remove(name));
    if !options.is_empty() {
        // It might be the tail of a password with a `&` in it, so it is not shown.
        return Err("has an option other than user, password, host, port, currentSchema, ApplicationName, \
                    ssl, sslmode, sslrootcert, sslcert, sslkey and sslpassword"
            .into());
    }
    let is_asked_for = ssl.map_or(Ok(false), |ssl| choose_unseen("ssl", &ssl, SWITCH))?;
    let (mode, verify) = match mode.map(|mode| choose_unseen("sslmode", &mode, MODES)).transpose()? {
        None if is_asked_for || root.is_some() => (SslMode::Require, Verify::Full),
        None => (SslMode::Prefer, Verify::Nothing),
        Some((SslMode::Disable | SslMode::Prefer, _)) if is_asked_for => {
            return Err("has `ssl=true` and an `sslmode` that allows plain text; remove one".into());
        }
        Some((SslMode::Disable, _)) if root.is_some() => {
            return Err("has `sslrootcert` and `sslmode=disable`, which checks no server; remove one".into());
        }
        // A server that could decline TLS would escape the check.
        Some((_, Verify::Nothing)) if root.is_some() => (SslMode::Require, Verify::Chain),
        Some((_, Verify::Chain)) if root.is_none() => {
            return Err("has `sslmode=verify-ca`, which needs `sslrootcert`, since anybody can get a \
                        certificate from a public authority; set that, or use `sslmode=verify-full`"
                .into());
        }
        Some(chosen) => chosen,
    };
    let identity = match (certificate, key.map(PathBuf::from)) {
        (Some(path), key_path) => Some(Store { key_path, ..Store::new(path, password.map(Secret)) }),
        (None, key) => key.map(|path| Store::new(path, password.map(Secret))),
    };
    let trust = root.map(|path| Store::new(path, None));
    Ok((mode, tls::Client { trust, verify, pins_expire: true, identity, ..tls::Client::default() }))
}
