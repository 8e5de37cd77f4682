//! What the counters say of a link: its bytes and its load.

pub mod link;
pub mod meter;
pub mod utilisation;
