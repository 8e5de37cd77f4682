//! The demo on real packets, and the tour of simulated data.

pub mod story;
pub mod tour;
pub mod wan;
