//! Hadoop's `core-site.xml` and `hdfs-site.xml`, where the client library reads them otherwise than Hadoop does.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hadoop_native::config::Configuration;
use regex::Regex;

use crate::fs::{FileSystem, RealFs, if_found};

/// Hadoop's own limit for one value.
const MAX_SUBSTITUTIONS: usize = 20;
const MAX_FILES: usize = 100;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Without one of these, events would be readable by more people, or held on fewer disks, than was asked for.
const GUARDS: &[&str] = &[
    "fs.permissions.umask-mode",
    "hadoop.security.authentication",
    "hadoop.rpc.protection",
    "dfs.data.transfer.protection",
    "dfs.encrypt.data.transfer",
    "dfs.replication",
];

/// Whether the key guards what is written to a cluster.
pub(super) fn guards_cluster(key: &str) -> bool {
    GUARDS.contains(&key)
}

/// The settings in `conf_dir`, or else in the directory that the environment names.
pub(super) fn load(
    conf_dir: Option<&str>,
    is_guard: impl Fn(&str) -> bool,
) -> Result<HashMap<String, String>, String> {
    if let Some(dir) = conf_dir.filter(|dir| !Path::new(dir).is_dir()) {
        return Err(format!("`hdfs.confDir`, {dir}, is not a directory"));
    }
    let variable = |name| std::env::var(name).ok();
    let from_home = || variable("HADOOP_HOME").map(|home| home + "/etc/hadoop");
    let Some(dir) = conf_dir.map(String::from).or_else(|| variable("HADOOP_CONF_DIR")).or_else(from_home)
    else {
        return Ok(HashMap::new());
    };
    let config = Configuration::new(Some(dir.clone()), None)
        .map_err(|error| format!("cannot read Hadoop's core-site.xml and hdfs-site.xml: {error}"))?;
    let config: HashMap<_, _> = config.iter().map(|(key, value)| (key.trim(), value)).collect();
    check_includes(Path::new(&dir), |key| is_guard(key) && !config.contains_key(key))?;
    // Hadoop ignores the white space around a value and its commas.
    let trimmed = |value: String| value.split(',').map(str::trim).collect::<Vec<_>>().join(",");
    Ok(config.iter().map(|(key, value)| (key.to_string(), trimmed(expand(value, &config)))).collect())
}

/// Fills in `${other.key}`, `${env.NAME}` and `${env.NAME:-default}`. One that has no value stays as it is.
fn expand(value: &str, config: &HashMap<&str, &str>) -> String {
    let look_up = |name: &str| {
        let Some(name) = name.strip_prefix("env.") else {
            return config.get(name).map(|value| value.to_string());
        };
        let Some((name, default)) = name.split_once(":-") else { return std::env::var(name).ok() };
        Some(std::env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or_else(|| default.into()))
    };
    let mut value = value.to_owned();
    for _ in 0..MAX_SUBSTITUTIONS {
        let innermost = value.match_indices('}').find_map(|(end, _)| Some((value[..end].rfind("${")?, end)));
        let Some((start, end)) = innermost else { break };
        let Some(found) = look_up(&value[start + 2..end]) else { break };
        value.replace_range(start..=end, &found);
    }
    value
}

/// The client library does not follow XInclude. So a guard that is set only in an included file is an error.
fn check_includes(dir: &Path, is_missing_guard: impl Fn(&str) -> bool) -> Result<(), String> {
    let pattern = |text| Regex::new(text).expect("the pattern is valid");
    let comment = pattern("(?s)<!--.*?-->");
    let include = pattern(r#"<(?:[^\s<>:]+:)?include\s[^>]*?href\s*=\s*["'](?:file:(?://)?)?([^"']*)"#);
    let name = pattern(r#"(?:<name>\s*|\sname\s*=\s*["'])([^\s<"']+)"#);
    let tops = ["core-site.xml", "hdfs-site.xml"];
    let mut files: Vec<PathBuf> = tops.map(|top| dir.join(top)).into();
    for index in 0..MAX_FILES {
        let Some(path) = files.get(index).cloned() else { break };
        let bytes = if_found((&RealFs as &dyn FileSystem).read_file(&path, MAX_FILE_BYTES));
        let bytes =
            bytes.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let text = comment.replace_all(&text, "");
        files.extend(include.captures_iter(&text).map(|found| path.with_file_name(&found[1])));
        let mut keys = name.captures_iter(&text).map(|found| found.extract::<1>().1[0]);
        if let Some(key) = keys.find(|key| index >= tops.len() && is_missing_guard(key)) {
            return Err(format!(
                "Hadoop's `{key}` is set only in {}, and XInclude is not followed; \
                 set it in core-site.xml or hdfs-site.xml too",
                path.display()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_files(files: &[(&str, String)]) -> Result<HashMap<String, String>, String> {
        let dir = tempfile::tempdir().unwrap();
        for (name, body) in files {
            let text =
                format!("<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>{body}</configuration>");
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        load(dir.path().to_str(), guards_cluster)
    }

    fn property(name: &str, value: &str) -> String {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    }

    #[test]
    fn variables_are_filled_in() {
        let pairs = [
            ("n", "1"),
            ("host1", "nn"),
            ("url", "hdfs://${host${n}}:${env.NO_SUCH_PORT:-9}/${none}"),
            ("loop", "${loop}"),
        ];
        let config =
            load_files(&[("core-site.xml", pairs.map(|(name, value)| property(name, value)).concat())])
                .unwrap();
        assert_eq!([&config["url"], &config["loop"]], ["hdfs://nn:9/${none}", "${loop}"]);
    }

    #[test]
    fn a_guard_that_only_an_included_file_sets_is_an_error() {
        let (include, umask) =
            ("<xi:include href='more.xml'/>", property("fs.permissions.umask-mode", "077"));
        let with = |top: String, more: &str| {
            load_files(&[("hdfs-site.xml", top), ("more.xml", format!("{include}{more}"))])
        };
        assert!(
            with(include.into(), &umask).unwrap_err().contains("`fs.permissions.umask-mode` is set only in")
        );
        with(include.into(), &property("io.file.buffer.size", "1")).unwrap();
        with(format!("{include}{umask}"), &umask).unwrap();
        with(format!("<!-- {include} -->"), &umask).unwrap();
    }
}
