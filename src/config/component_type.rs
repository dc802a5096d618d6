//! What a `type = ...` line can name.

use super::{ConfigError, Context, Key};
use crate::api::{ChannelFactory, Environment, Interceptor, Sink, Source};

/// A kind of component, and how to build one.
pub struct ComponentType<T> {
    /// The short name, which matches in any letter case.
    pub name: &'static str,
    /// Other names for it, such as Flume's class.
    pub aliases: &'static [&'static str],
    /// What it does, in a sentence or two, for the reference.
    pub summary: &'static str,
    /// Its keys, in groups as [`settings!`](crate::settings) declares them.
    pub keys: &'static [&'static [Key]],
    /// Keys of Flume's that mean nothing here and guard no data, each with the reason. They give a warning.
    pub ignored: &'static [(&'static str, &'static str)],
    /// Checks the settings and builds the component. It writes nothing and opens no socket,
    /// and reports what this host merely lacks through [`Context::warn`].
    pub build: fn(&Context, &Environment) -> Result<T, ConfigError>,
}

/// A kind of source.
pub type SourceType = ComponentType<Source>;
/// A kind of channel.
pub type ChannelType = ComponentType<Box<dyn ChannelFactory>>;
/// A kind of sink.
pub type SinkType = ComponentType<Box<dyn Sink>>;
/// A kind of interceptor.
pub type InterceptorType = ComponentType<Box<dyn Interceptor>>;

// By hand, since deriving would ask the same of `T`.
impl<T> Copy for ComponentType<T> {}

impl<T> Clone for ComponentType<T> {
    fn clone(&self) -> Self {
        *self
    }
}
