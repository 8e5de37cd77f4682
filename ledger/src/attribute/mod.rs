//! Which claims cross a link, and who is charged for them.

pub mod address_map;
pub mod between_sites;
mod black_holes;
pub mod edge_ports;
pub mod entries;
pub mod fabric;
pub mod grouping;
pub mod initiator;
pub mod link_claims;
pub mod nat;
pub mod notes;
pub mod rows;
pub mod services;
mod stand_ins;
