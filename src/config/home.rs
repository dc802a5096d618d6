//! The home directory, under which `.flume` holds whatever the configuration gives no place.
//!
//! Java takes it from `-Duser.home`, or else from the user's account. Other programs take it from `$HOME`.
//! Where these differ, what is already stored decides, so that no backlog is left behind.

use std::path::{Path, PathBuf};

use super::{ConfigError, Context};

struct Homes {
    /// From `-Duser.home`.
    given: Option<PathBuf>,
    account: Option<PathBuf>,
    variable: Option<PathBuf>,
}

#[derive(Debug, PartialEq, Eq)]
enum Place {
    Clear(PathBuf),
    /// Something is stored in the first, and Java would use the second.
    InSpiteOf(PathBuf, PathBuf),
    Ambiguous(PathBuf, PathBuf),
    NoHome,
}

impl Homes {
    fn of(context: &Context) -> Self {
        let given = context.system_property("user.home").filter(|home| !home.is_empty()).map(PathBuf::from);
        Self { given, account: account_home(), variable: std::env::home_dir() }
    }

    fn choose(&self, relative: &Path) -> Place {
        let under = |home: Option<&PathBuf>| home.map(|home| home.join(".flume").join(relative));
        let (java, own) =
            (under(self.given.as_ref().or(self.account.as_ref())), under(self.variable.as_ref()));
        let (Some(java), Some(own)) = (java.clone(), own.clone()) else {
            return java.or(own).map_or(Place::NoHome, Place::Clear);
        };
        // What cannot be looked at cannot be used either.
        match (java.canonicalize().ok(), own.canonicalize().ok(), self.given.is_some()) {
            (Some(one), Some(other), _) if one == other => Place::Clear(own),
            (Some(_), Some(_), true) => Place::Ambiguous(own, java),
            (Some(_), Some(_), false) | (None, Some(_), true) => Place::InSpiteOf(own, java),
            (Some(_), None, _) | (None, None, true) => Place::Clear(java),
            (None, _, false) => Place::Clear(own),
        }
    }
}

impl Context {
    /// The default of `key`, which is Flume's too: `relative` in `.flume` in the home directory.
    pub(crate) fn default_path(&self, key: &str, relative: impl AsRef<Path>) -> Result<PathBuf, ConfigError> {
        let no_home = || self.error(key, "must be set, since this user has no home directory");
        self.default_path_if_any(key, relative)?.ok_or_else(no_home)
    }

    /// The same, for a key that a user with no home directory can do without.
    pub(crate) fn default_path_if_any(
        &self,
        key: &str,
        relative: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>, ConfigError> {
        match Homes::of(self).choose(relative.as_ref()) {
            Place::Clear(path) => Ok(Some(path)),
            Place::InSpiteOf(path, java) => {
                let (used, java) = (path.display(), java.display());
                let cause = format!("is unset, and {used} exists, so that is used where Flume uses {java}");
                self.warn(key, cause);
                Ok(Some(path))
            }
            Place::Ambiguous(own, java) => {
                let (own, java) = (own.display(), java.display());
                let cause = format!("must be set, since both {own} ($HOME) and {java} (-Duser.home) exist");
                Err(self.error(key, cause))
            }
            Place::NoHome => Ok(None),
        }
    }

    /// Like [`default_path`](Self::default_path), for something that Flume never stores.
    #[cfg(feature = "agent")]
    pub(crate) fn own_default_path(&self, relative: impl AsRef<Path>) -> Option<PathBuf> {
        match (Homes { account: None, ..Homes::of(self) }).choose(relative.as_ref()) {
            Place::Clear(path) | Place::InSpiteOf(path, _) | Place::Ambiguous(_, path) => Some(path),
            Place::NoHome => None,
        }
    }
}

pub(super) fn account_home() -> Option<PathBuf> {
    #[cfg(feature = "agent")]
    return Some(
        uzers::os::unix::UserExt::home_dir(&uzers::get_user_by_uid(uzers::get_current_uid())?).into(),
    );
    #[cfg(not(feature = "agent"))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stored_decides_between_javas_home_and_the_variable() {
        for (stored, is_given) in
            [&[][..], &["java"], &["own"], &["java", "own"]].iter().flat_map(|it| [(it, false), (it, true)])
        {
            let dir = tempfile::tempdir().unwrap();
            let place = |home: &str| dir.path().join(home).join(".flume/data");
            stored.iter().for_each(|home| std::fs::create_dir_all(place(home)).unwrap());
            let homes = Homes {
                given: is_given.then(|| dir.path().join("java")),
                account: Some(dir.path().join(if is_given { "unused" } else { "java" })),
                variable: Some(dir.path().join("own")),
            };
            let expected = match (*stored, is_given) {
                ([] | ["own"], false) => Place::Clear(place("own")),
                ([], true) | (["java"], _) => Place::Clear(place("java")),
                ([_, _], true) => Place::Ambiguous(place("own"), place("java")),
                _ => Place::InSpiteOf(place("own"), place("java")),
            };
            assert_eq!(homes.choose(Path::new("data")), expected, "{stored:?}, {is_given}");
        }
    }
}
