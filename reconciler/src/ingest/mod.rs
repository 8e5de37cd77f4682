//! Takes in what agents, switches and services send.

pub mod address_map;
pub mod agents;
pub mod batch;
pub mod flows;
pub mod lldp;
pub mod services;
pub mod switches;
