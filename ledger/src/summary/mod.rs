//! Samples into records that merge.

pub mod digest;
pub mod lots;
pub mod rollup;
