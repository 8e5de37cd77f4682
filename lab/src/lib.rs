//! A real network in namespaces, for the demo, the tests and the benchmarks.
//!
//! Packets, BPF and PostgreSQL are real. The stand-ins are the switches, which are Linux routers behind a gNMI
//! target, and the programs, which are `lab-traffic` under other names. No truth here comes from the ledger: it is
//! what a scenario staged, what its programs sent and what the kernel counted.

pub mod bench;
pub mod chaos;
pub mod demo;
pub mod faults;
pub mod fleet;
pub mod fuzz;
pub mod http;
pub mod load;
pub mod network;
pub mod nfs;
pub mod pager;
pub mod points;
pub mod process;
pub mod product;
pub mod rack;
pub mod replay;
pub mod sampling;
pub mod sandbox;
pub mod scripted;
pub mod served;
pub mod streams;
pub mod target;
pub mod tour;
pub mod usage;
pub mod waiting;
