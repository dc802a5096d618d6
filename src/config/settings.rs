//! Declaring a component's keys once, for parsing, warnings and the reference alike.

use std::collections::BTreeMap;

use super::{ConfigError, Context, Value};

/// One key of a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// Its name, then any older spellings. A name that ends in `.*` stands for all keys under it.
    pub names: &'static [&'static str],
    /// The text that applies when it is not set.
    pub default: Option<&'static str>,
    /// Whether the component runs without it or a default.
    pub optional: bool,
    /// What it means.
    pub doc: &'static str,
}

impl Key {
    fn read<T: Value>(&self, context: &Context) -> Result<Option<T>, ConfigError> {
        let mut found = Vec::new();
        for name in self.names {
            found.extend(context.get(name)?.map(|value| (name, value)));
        }
        let mut found = found.into_iter();
        let Some((first, value)) = found.next() else {
            return self
                .default
                .map(T::parse)
                .transpose()
                .map_err(|cause| context.error(self.names[0], cause));
        };
        found.for_each(|(name, _)| context.warn(name, format!("has no effect, since `{first}` is set")));
        Ok(Some(value))
    }
}

/// The type of a field in [`settings!`](crate::settings): a [`Value`], an `Option` of one, or a [`Table`].
pub trait Setting: Sized {
    /// Whether the key may be left out though it has no default.
    const OPTIONAL: bool;
    /// Reads the key.
    fn read(context: &Context, key: &Key) -> Result<Self, ConfigError>;
}

impl<T: Value> Setting for T {
    const OPTIONAL: bool = false;

    fn read(context: &Context, key: &Key) -> Result<Self, ConfigError> {
        key.read(context)?.ok_or_else(|| {
            let name = key.names[0];
            let resembles = |set: &&str| strsim::jaro(&set.to_lowercase(), &name.to_lowercase()) > 0.88;
            let near =
                context.keys().filter(|set| *set != name).find(|set| resembles(set) || name.ends_with(set));
            let hint = near.map(|set| format!(" (is `{set}` meant to be it?)")).unwrap_or_default();
            context.missing(key.names, format!("must be set{hint}.{}", key.doc))
        })
    }
}

impl<T: Value> Setting for Option<T> {
    const OPTIONAL: bool = true;

    fn read(context: &Context, key: &Key) -> Result<Self, ConfigError> {
        key.read(context)
    }
}

/// All keys under a name that ends in `.*`, without that prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table<T = String>(pub BTreeMap<String, T>);

impl<T: Value> Setting for Table<T> {
    const OPTIONAL: bool = true;

    fn read(context: &Context, key: &Key) -> Result<Self, ConfigError> {
        let mut table = BTreeMap::new();
        for name in key.names.iter().rev() {
            let under = context.child(name.trim_end_matches(".*"));
            for key in under.keys() {
                table.extend(under.get(key)?.map(|value| (key.to_owned(), value)));
            }
        }
        Ok(Self(table))
    }
}

/// Declares a struct of settings, with `KEYS` for the reference and `read` to fill it from a [`Context`].
/// A `checked { "key": Type; }` block after the struct declares keys that must be valid, but need no field.
///
/// ```
/// use logchute::config::{Context, Seconds, Table};
///
/// logchute::settings! {
///     struct Settings {
///         /// The port to listen on.
///         "port" port: u16;
///         /// Seconds between files.
///         "rollInterval" | "roll-interval" roll_interval: Seconds = "30";
///         /// Events per transaction; unset, what is ready.
///         "batchSize" batch_size: Option<usize>;
///         /// Headers to add.
///         "headers.*" headers: Table;
///     }
/// }
///
/// let settings = Settings::read(&Context::from_pairs([("port", "4141"), ("headers.dc", "east")]))?;
/// assert_eq!((settings.port, settings.roll_interval.0.as_secs()), (4141, 30));
/// assert_eq!(settings.headers.0["dc"], "east");
/// # Ok::<(), logchute::config::ConfigError>(())
/// ```
#[macro_export]
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])+ $($key:literal)|+ $field:ident: $type:ty $(= $default:literal)?;)*
        }
        $(checked { $($(#[doc = $checked_doc:literal])+ $checked:literal: $checked_type:ty;)* })?
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $doc])+ $visibility $field: $type,)*
        }

        impl $name {
            /// The keys that these settings are read from.
            $visibility const KEYS: &'static [$crate::config::Key] = &[$($crate::config::Key {
                names: &[$($key),+],
                default: $crate::settings!(@default $($default)?),
                optional: <$type as $crate::config::Setting>::OPTIONAL,
                doc: concat!($($doc),+),
            },)* $($($crate::config::Key {
                names: &[$checked],
                default: None,
                optional: true,
                doc: concat!($($checked_doc),+),
            },)*)?];

            /// Reads the settings.
            $visibility fn read(
                context: &$crate::config::Context,
            ) -> ::std::result::Result<Self, $crate::config::ConfigError> {
                let [$($field),*] = ::std::array::from_fn(|index| &Self::KEYS[index]);
                $(let $field = <$type as $crate::config::Setting>::read(context, $field);)*
                $($(context.get::<$checked_type>($checked)?;)*)?
                Ok(Self { $($field: $field?),* })
            }
        }
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}
