//! A component's view of the configuration, which remembers what was read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{ConfigError, Location, Value};

/// One `key = value` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    /// The whole key.
    pub key: String,
    /// The value, unescaped.
    pub value: String,
    /// Where it was written.
    pub location: Option<Location>,
}

/// The keys under one prefix, such as `a1.sinks.k1.`. Clones and children share one record of what was read.
#[derive(Clone, Debug)]
pub struct Context {
    prefix: String,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    properties: BTreeMap<String, Property>,
    system: BTreeMap<String, String>,
    asked: Mutex<BTreeSet<String>>,
    warnings: Mutex<Vec<ConfigError>>,
    errors: Mutex<Vec<ConfigError>>,
}

impl Context {
    /// A context over all the properties. The last of a repeated key wins.
    pub fn new(properties: impl IntoIterator<Item = Property>) -> Self {
        Self::with_system(properties, BTreeMap::new())
    }

    /// Like [`new`](Self::new), with the `-Dname=value` options of the command line.
    pub fn with_system(
        properties: impl IntoIterator<Item = Property>,
        system: BTreeMap<String, String>,
    ) -> Self {
        let properties = properties.into_iter().map(|property| (property.key.clone(), property)).collect();
        let (asked, warnings, errors) = Default::default();
        let shared = Shared { properties, system, asked, warnings, errors };
        Self { prefix: String::new(), shared: Arc::new(shared) }
    }

    /// A context that comes from no file.
    pub fn from_pairs<K: Into<String>, V: Into<String>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        Self::new(pairs.into_iter().map(|(key, value)| Property {
            key: key.into(),
            value: value.into(),
            location: None,
        }))
    }

    /// The keys under `name.`.
    pub fn child(&self, name: &str) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), shared: Arc::clone(&self.shared) }
    }

    /// A key as it is written in the file.
    pub fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The trimmed text of a key, which now counts as read. An empty value is unset, as in Flume.
    pub fn text(&self, key: &str) -> Option<&str> {
        let key = self.full_key(key);
        let value = self.shared.properties.get(&key).map(|property| property.value.trim());
        self.shared.asked.lock().insert(key);
        value.filter(|value| !value.is_empty())
    }

    /// What `-Dname=value` gave on the command line, such as `javax.net.ssl.keyStore`.
    pub fn system_property(&self, name: &str) -> Option<&str> {
        self.shared.system.get(name).map(String::as_str)
    }

    /// The value of a key, if it is set.
    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        self.text(key).map(|text| T::parse(text).map_err(|cause| self.error(key, cause))).transpose()
    }

    /// Every key that is set here, without the prefix. None counts as read.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties().map(|property| &property.key[self.prefix.len()..])
    }

    /// The properties here that nothing has read.
    pub fn unread(&self) -> Vec<&Property> {
        let asked = self.shared.asked.lock();
        self.properties().filter(|property| !asked.contains(&property.key)).collect()
    }

    /// An error at the line of `key`, or at the component's `type` if `key` is not set.
    pub fn error(&self, key: &str, cause: impl std::fmt::Display) -> ConfigError {
        let at = |key: &str| self.shared.properties.get(&self.full_key(key));
        let nearest = at(key).or_else(|| at("type")).or_else(|| self.properties().next());
        let location = nearest.and_then(|property| property.location.clone());
        ConfigError { location, message: format!("{}: {cause}", self.full_key(key)) }
    }

    /// Records a warning about `key`, such as a directory that this host lacks.
    pub fn warn(&self, key: &str, cause: impl std::fmt::Display) {
        self.shared.warnings.lock().push(self.error(key, cause));
    }

    /// Removes and returns the warnings recorded so far, anywhere in the file.
    pub fn take_warnings(&self) -> Vec<ConfigError> {
        std::mem::take(&mut self.shared.warnings.lock())
    }

    /// Keeps the errors of settings that were read together, of which only the first can be returned.
    #[doc(hidden)]
    pub fn note_errors<const N: usize>(&self, errors: [Option<&ConfigError>; N]) {
        self.shared.errors.lock().extend(errors.into_iter().flatten().cloned());
    }

    /// Removes and returns the errors noted so far, anywhere in the file.
    #[cfg(feature = "agent")]
    pub(crate) fn take_errors(&self) -> Vec<ConfigError> {
        std::mem::take(&mut self.shared.errors.lock())
    }

    /// Every property here. None counts as read.
    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        let from = (Bound::Included(self.prefix.as_str()), Bound::Unbounded);
        let properties = self.shared.properties.range::<str, _>(from).map(|(_, property)| property);
        properties.take_while(|property| property.key.starts_with(&self.prefix))
    }
}
