//! Interceptors, and the exec and generator sources.
