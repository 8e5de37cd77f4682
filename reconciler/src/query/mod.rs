//! Reads what an answer needs, and has the ledger work it out.

pub mod digests;
pub mod lots;
pub mod samples;
