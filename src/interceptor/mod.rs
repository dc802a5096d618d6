//! Interceptors: edits and filters between a source and its channels.

mod extraction;
mod json;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod stamp;

use crate::config::InterceptorType;

/// Every built-in interceptor type.
pub const BUILT_IN: &[&[InterceptorType]] = &[
    stamp::TYPES,
    remove_header::TYPES,
    search_replace::TYPES,
    regex_filter::TYPES,
    regex_extractor::TYPES,
    json::TYPES,
];
