//! Real networks in namespaces, and the faults that are staged on them.

pub mod drops;
pub mod fabric;
pub mod faults;
pub mod frr;
pub mod network;
pub mod nfs;
pub mod open_vswitch;
pub mod pmacct;
pub mod rack;
pub mod sampled;
