//! Moving events: the channel processor, selectors, sink groups and runners.
