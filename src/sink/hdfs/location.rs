//! Which file system `hdfs.path` names, and how to log in to it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::{Settings, hadoop_config};
use crate::api::{ComponentError, Environment};
use crate::config::{ConfigError, Context};
use crate::fs::{At, Open};
use crate::sink::files::store::cluster::{Access, Cluster};
use crate::sink::files::store::{Local, Store};

const DEFAULT_NAMENODE_PORT: u16 = 8020;

pub(super) struct Location {
    /// The path's scheme and authority, where it has them.
    scheme: Option<String>,
    authority: String,
    conf_dir: Option<String>,
    access: Access,
}

/// A cluster's URL and Hadoop's settings, or `None` for the local disk.
type Resolved = Option<(String, HashMap<String, String>)>;

impl Location {
    /// Returns the location, and the directory part of the path.
    pub fn read<'a>(context: &Context, settings: &'a Settings) -> Result<(Self, &'a str), ConfigError> {
        let (scheme, authority, directory) =
            split_url(&settings.path).map_err(|cause| context.error("hdfs.path", cause))?;
        let location = Self {
            access: read_access(context, settings)?,
            scheme,
            authority: authority.to_owned(),
            conf_dir: settings.conf_dir.clone(),
        };
        if location.scheme.as_deref() == Some("file") {
            location.resolve().map_err(|cause| context.error("hdfs.path", cause))?;
        } else if let Err(cause) = location.resolve() {
            context.warn("hdfs.path", cause);
        } else if directory.split('/').any(|name| name.contains(':') || name == "." || name == "..") {
            return Err(
                context.error("hdfs.path", "HDFS allows no `:` in a name, nor the names `.` and `..`")
            );
        }
        Ok((location, directory))
    }

    pub fn connect(&self, env: &Environment) -> Result<Arc<dyn Store>, ComponentError> {
        let Some((url, config)) = self.resolve().map_err(ComponentError::setup)? else {
            return Ok(Arc::new(Local::new(env.fs.clone(), false)));
        };
        if let Some((_, keytab)) = &self.access.kerberos {
            let readable = env.fs.open(Path::new(keytab), Open::Read);
            readable.at("read the keytab", Path::new(keytab)).map_err(ComponentError::setup)?;
        }
        Ok(Arc::new(Cluster::connect(url, config, &self.access)?))
    }

    fn resolve(&self) -> Result<Resolved, String> {
        if self.scheme.as_deref() == Some("file") {
            return self.local();
        }
        let config = hadoop_config::load(self.conf_dir.as_deref(), hadoop_config::guards_cluster)?;
        let (scheme, authority) = match &self.scheme {
            Some(scheme) if !self.authority.is_empty() => (scheme.clone(), self.authority.clone()),
            _ => default_file_system(&config)?,
        };
        if self.scheme.as_ref().is_some_and(|named| *named != scheme) {
            return Err(format!(
                "names no host, and Hadoop's default file system is `{scheme}:`; add the host"
            ));
        }
        match scheme.as_str() {
            "file" => self.local(),
            "hdfs" => Ok(Some((format!("hdfs://{}", namenode(authority, &config)), config))),
            _ => Ok(Some((format!("{scheme}://{authority}"), config))),
        }
    }

    fn local(&self) -> Result<Resolved, String> {
        if self.access.kerberos.is_some() || self.access.proxy_user.is_some() {
            return Err("is on the local disk, where Kerberos and `hdfs.proxyUser` cannot be honoured; \
                        remove those keys, or name a cluster"
                .into());
        }
        Ok(None)
    }
}

fn default_file_system(config: &HashMap<String, String>) -> Result<(String, String), String> {
    let url = config.get("fs.defaultFS").or(config.get("fs.default.name")).ok_or(
        "means Hadoop's default file system, and no `fs.defaultFS` was found; set HADOOP_CONF_DIR or \
         `hdfs.confDir`, or begin the path with `hdfs://namenode:8020` or `file://`",
    )?;
    match split_url(url).map_err(|cause| format!("Hadoop's `fs.defaultFS` {cause}"))? {
        (Some(scheme), authority, _) if scheme == "file" || !authority.is_empty() => {
            Ok((scheme, authority.into()))
        }
        _ => Err("Hadoop's `fs.defaultFS` is not of the form `hdfs://host`".into()),
    }
}

/// The client takes an authority with no port for an HA name service, so any other must get its port.
fn namenode(authority: String, config: &HashMap<String, String>) -> String {
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port || config.contains_key(&format!("dfs.ha.namenodes.{authority}")) {
        return authority;
    }
    let federated = config.get(&format!("dfs.namenode.rpc-address.{authority}")).cloned();
    federated.unwrap_or_else(|| format!("{authority}:{DEFAULT_NAMENODE_PORT}"))
}

/// Splits off the scheme and authority. Errors never repeat the authority, which may hold a password.
fn split_url(path: &str) -> Result<(Option<String>, &str, &str), String> {
    let is_scheme =
        |text: &str| text.chars().all(|next| next.is_ascii_alphanumeric() || "+-.".contains(next));
    let Some((scheme, rest)) = path.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) else {
        return Ok((None, "", path));
    };
    let scheme = scheme.to_ascii_lowercase();
    if !["hdfs", "viewfs", "file"].contains(&scheme.as_str()) {
        let s3 = if cfg!(feature = "s3") { "`s3a:`, " } else { "" };
        return Err(format!(
            "has the scheme `{scheme}:`, and only `hdfs:`, `viewfs:`, {s3}and `file:` are supported"
        ));
    }
    let (authority, directory) = match rest.strip_prefix("//") {
        Some(rest) => rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash)),
        None => ("", rest),
    };
    if !directory.starts_with('/') || (scheme == "file" && !authority.is_empty()) {
        return Err(format!("needs an absolute directory after its scheme, as in `{scheme}:///logs`"));
    }
    if authority.contains(['%', '@']) || Url::parse(&format!("hdfs://{authority}/")).is_err() {
        return Err("must have a plain `host` or `host:port` after `//`, with no escapes".into());
    }
    Ok((Some(scheme), authority, directory))
}

fn read_access(context: &Context, settings: &Settings) -> Result<Access, ConfigError> {
    let kerberos = match (&settings.principal, &settings.keytab) {
        (None, None) => None,
        (Some(_), None) => return Err(context.error("hdfs.kerberosPrincipal", "needs `hdfs.kerberosKeytab`")),
        (None, Some(_)) => return Err(context.error("hdfs.kerberosKeytab", "needs `hdfs.kerberosPrincipal`")),
        (Some(principal), Some(keytab)) => {
            if !Path::new(keytab).is_file() {
                context.warn("hdfs.kerberosKeytab", format!("{keytab} is not a file on this host"));
            }
            Some((principal.clone(), keytab.clone()))
        }
    };
    Ok(Access { kerberos, proxy_user: settings.proxy_user.clone(), call_timeout: settings.call_timeout.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_no_port_is_a_name_service_only_if_configured() {
        let config = [("dfs.ha.namenodes.ha", "a,b"), ("dfs.namenode.rpc-address.one", "nn:9000")];
        let config = config.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let resolved = ["ha", "one", "nn", "nn:1", "[::1]"].map(|host| namenode(host.into(), &config));
        assert_eq!(resolved, ["ha", "nn:9000", "nn:8020", "nn:1", "[::1]:8020"]);
    }
}
