//! A stand-in for a switch's flow exporter, for what Open vSwitch cannot send: discards, floods and high rates.
//!
//! The encoders are written from the specifications, and share nothing with the server's decoders.

pub mod ipfix;
pub mod packet;
pub mod sflow;
