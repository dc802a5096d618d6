//! Configuration: Java properties, and the typed view of them that a component is built from.

mod component_type;
mod context;
mod diagnostic;
pub(crate) mod home;
#[cfg(feature = "agent")]
pub(crate) mod properties;
mod settings;
#[cfg(feature = "agent")]
pub(crate) mod substitute;
mod value;

pub use component_type::{ChannelType, ComponentType, InterceptorType, SinkType, SourceType};
pub use context::{Context, Property};
pub use diagnostic::{ConfigError, Location};
#[cfg(feature = "agent")]
pub use properties::Properties;
pub use settings::{Key, Setting, Table};
pub use value::{Choice, Millis, Seconds, Secret, Value, Words, choose};
