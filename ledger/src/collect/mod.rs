//! The agent's side: from the kernel's counts to the claims of a report.

pub mod asking;
pub mod cardinality;
pub mod classify;
pub mod drops;
pub mod guests;
pub mod kernel_bypass;
pub mod naming;
pub mod nfs;
mod port_folding;
pub mod rdma;
pub mod tunnels;
