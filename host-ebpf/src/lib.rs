//! Counts a host's bytes at the wire, per segment, and names their owners from the sockets.
//!
//! The programs are in `bpf/`; start with `accounting.bpf.c`.

mod accountant;
mod cgroup;
mod directory;
mod drop_reasons;
mod drops;
mod error;
mod guests;
mod holders;
mod hooks;
mod host_root;
mod inherited;
mod layout;
mod lookups;
mod modules;
mod mounts;
mod names;
mod nfs;
mod peaks;
mod rdma;
mod syscalls;
mod tables;
pub mod tc;

pub use accountant::{Accountant, Harvest, Settings};
pub use drops::Drops;
pub use error::Error;
pub use guests::{GuestPort, PortKind};
pub use holders::{Held, Holders};
pub use hooks::HookName;
pub use host_root::HostRoot;
pub use mounts::Mounts;
pub use names::Names;
pub use peaks::Peaks;
pub use rdma::{QueuePairTracer, Readied};
pub use syscalls::release_memory;
