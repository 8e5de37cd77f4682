//! The claims on the uplinks of a group of switches.

pub mod edges;
pub mod placement;
pub mod seats;
mod sightings;
mod uplinks;

pub use sightings::Sightings;
pub use uplinks::{Drops, Uplinks};
