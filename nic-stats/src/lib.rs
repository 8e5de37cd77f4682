//! A host's network interfaces as the kernel and their drivers see them, and whatever else can make it drop packets.

pub mod drivers;
pub mod ethtool;
pub mod filters;
pub mod kernel_log;
pub mod links;
mod neighbours;
mod netlink;
pub mod pasted;
pub mod rdma;
pub mod stacking;
pub mod watch;
pub mod wireguard;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("rtnetlink failed: {0}")]
    Netlink(#[from] rtnetlink::Error),
    #[error("mapping a buffer of samples failed: {0}")]
    Map(std::io::Error),
    #[error("{call} failed: {cause}")]
    Call { call: String, cause: std::io::Error },
}
