//! A host's network interfaces as the kernel and their drivers see them.

pub mod ethtool;
pub mod filters;
pub mod links;
pub mod rdma;
pub mod stacking;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("rtnetlink failed: {0}")]
    Netlink(#[from] rtnetlink::Error),
    #[error("{call} failed: {cause}")]
    Call { call: String, cause: std::io::Error },
}
