//! Names that a person can act on, from what the kernel knows of a process.

pub mod guest;
pub mod program;
pub mod workload;
