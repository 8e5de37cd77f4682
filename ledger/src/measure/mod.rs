//! What the counters say of a link: its bytes and its load.

pub mod link;
pub mod utilisation;
pub mod weighing;
