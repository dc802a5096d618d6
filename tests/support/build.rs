//! Building one built-in component from its settings.

use logchute::api::{Environment, EventDrivenSource, PollableSource, Sink, Source};
use logchute::config::{ComponentType, ConfigError, Context, Properties, Property};

pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// A component's settings: pairs, or text as in a properties file with `;` for a line end.
pub trait ToContext {
    fn to_context(&self) -> Context;
}

impl ToContext for str {
    fn to_context(&self) -> Context {
        Context::new(Properties::parse("test", self.replace(';', "\n").as_bytes()).unwrap().entries)
    }
}

impl ToContext for String {
    fn to_context(&self) -> Context {
        self.as_str().to_context()
    }
}

impl ToContext for [(&str, &str)] {
    fn to_context(&self) -> Context {
        Context::from_pairs(self.iter().copied())
    }
}

impl<const N: usize> ToContext for [(&str, &str); N] {
    fn to_context(&self) -> Context {
        self[..].to_context()
    }
}

impl ToContext for Vec<(&str, &str)> {
    fn to_context(&self) -> Context {
        self[..].to_context()
    }
}

impl<T: ToContext + ?Sized> ToContext for &T {
    fn to_context(&self) -> Context {
        T::to_context(self)
    }
}

pub fn context(settings: &(impl ToContext + ?Sized)) -> Context {
    settings.to_context()
}

/// A built-in type by name, from `logchute::sink::BUILT_IN` or its like.
pub fn built_in<T>(types: &[&[ComponentType<T>]], name: &str) -> ComponentType<T> {
    *types.concat().iter().find(|each| each.name.eq_ignore_ascii_case(name)).expect(name)
}

/// Builds a component, which must read every setting.
#[track_caller]
pub fn build<T>(
    types: &[&[ComponentType<T>]],
    kind: &str,
    settings: &(impl ToContext + ?Sized),
    env: &Environment,
) -> Result<T, ConfigError> {
    let context = settings.to_context();
    let built = (built_in(types, kind).build)(&context, env)?;
    assert_eq!(context.unread(), Vec::<&Property>::new());
    Ok(built)
}

/// Builds a sink, which may leave settings unread, and returns it with the warnings.
pub fn build_sink(
    kind: &str,
    settings: Settings,
    env: &Environment,
) -> Result<(Box<dyn Sink>, String), ConfigError> {
    // The default is in the home directory.
    let state = Some(("hdfs.stateDir", concat!(env!("CARGO_TARGET_TMPDIR"), "/hdfs-sink")));
    let context =
        Context::from_pairs(state.filter(|_| kind == "hdfs").into_iter().chain(settings.iter().copied()));
    let sink = (built_in(logchute::sink::BUILT_IN, kind).build)(&context, env)?;
    Ok((sink, context.take_warnings().iter().map(|warning| format!("{warning}\n")).collect()))
}

#[track_caller]
pub fn pollable_source(
    kind: &str,
    settings: &(impl ToContext + ?Sized),
    env: &Environment,
) -> Box<dyn PollableSource> {
    match build(logchute::source::BUILT_IN, kind, settings, env).unwrap() {
        Source::Pollable(source) => source,
        Source::EventDriven(_) => panic!("{kind} is not pollable"),
    }
}

#[track_caller]
pub fn event_driven_source(
    kind: &str,
    settings: &(impl ToContext + ?Sized),
    env: &Environment,
) -> Box<dyn EventDrivenSource> {
    match build(logchute::source::BUILT_IN, kind, settings, env).unwrap() {
        Source::EventDriven(source) => source,
        Source::Pollable(_) => panic!("{kind} does not listen"),
    }
}

/// Why the settings are refused.
#[track_caller]
pub fn build_error<T>(
    types: &[&[ComponentType<T>]],
    kind: &str,
    settings: &(impl ToContext + ?Sized),
) -> String {
    let built = build(types, kind, settings, &Environment::new("test"));
    built.map(drop).expect_err("the settings were accepted").to_string()
}

#[track_caller]
pub fn source_error(kind: &str, settings: &(impl ToContext + ?Sized)) -> String {
    build_error(logchute::source::BUILT_IN, kind, settings)
}

#[track_caller]
pub fn sink_error(kind: &str, settings: &(impl ToContext + ?Sized)) -> String {
    build_error(logchute::sink::BUILT_IN, kind, settings)
}
