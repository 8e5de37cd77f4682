//! Reads switches by gNMI or SNMP, into the ledger's one kind of sample.

mod aliases;
mod certificate;
pub mod failure;
pub mod feed;
pub mod fib;
pub mod gather;
pub mod gnmi;
pub mod neighbours;
pub mod news;
pub mod observe;
pub mod profile;
pub mod snmp;
pub mod target;
pub mod tunnel;

fn now() -> ledger::model::time::Time {
    ledger::model::time::Time::default() + std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
