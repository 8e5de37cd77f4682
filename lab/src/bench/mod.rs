//! The benchmarks.

pub mod agent;
pub mod drops;
mod felt;
pub mod fleet;
mod flow_stream;
pub mod flows;
pub mod routes;
pub mod sampling;
pub mod services;
pub mod switches;
