//! Crash injection: workloads, the oracle and the crash drivers.
