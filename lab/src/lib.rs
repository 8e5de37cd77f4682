//! A real network in namespaces, for the demo, the tests and the benchmarks.
//!
//! Packets, BPF and PostgreSQL are real. The stand-ins are the switches, which are Linux routers behind a gNMI
//! target, and the programs, which are `lab-traffic` under other names. No truth here comes from the ledger: it is
//! what a scenario staged, what its programs sent and what the kernel counted.

pub mod bench;
pub mod chaos;
pub mod demo;
pub mod harness;
pub mod netns;
pub mod simulator;
pub mod stand_ins;
