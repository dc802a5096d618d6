//! Listeners and limits that the network sources share.
