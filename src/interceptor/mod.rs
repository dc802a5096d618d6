//! Interceptors: edits and filters between a source and its channels.

use crate::config::InterceptorType;

/// Every built-in interceptor type.
pub const BUILT_IN: &[&[InterceptorType]] = &[];
