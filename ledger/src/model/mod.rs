//! Times, amounts, owners, and the samples that agents and switches send.

pub mod counters;
pub mod flow_sample;
pub mod host_health;
pub mod host_sample;
pub mod intervals;
pub mod owner;
pub mod port_names;
pub mod port_sample;
pub mod prefixes;
pub mod pro_rata;
pub mod ranking;
pub mod series;
pub mod service_port;
pub mod text;
pub mod time;
pub mod traffic;
