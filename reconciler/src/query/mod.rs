//! Reads what an answer needs, and has the ledger work it out.

pub mod check;
pub mod incidents;
pub mod link;
pub mod links;
pub mod report;
pub mod samples;
mod tally;
pub mod uplinks;
pub mod usage;
