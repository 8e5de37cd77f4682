//! How far a counter and its claims can differ, and whether they do.

pub mod bounds;
pub mod encapsulation;
pub mod envelope;
pub mod evidence;
pub mod host_link;
pub mod transit_loss;
