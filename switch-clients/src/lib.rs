//! Reads port counters from switches, into the ledger's one kind of sample.

pub mod gather;
pub mod gnmi;
pub mod profile;
