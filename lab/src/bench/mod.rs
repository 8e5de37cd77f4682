//! The benchmarks.

pub mod agent;
pub mod drops;
pub mod fleet;
pub mod routes;
pub mod sampling;
pub mod services;
pub mod switches;
