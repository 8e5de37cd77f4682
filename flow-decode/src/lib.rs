//! Turns datagrams of sFlow v5, IPFIX and NetFlow v9 into [`Flow`]s and [`Discard`]s. It does no I/O and reads no clock.
//!
//! Keep one [`Decoder`] for each exporter. Give it every datagram, and call [`Decoder::release`] about once a second:
//! data that comes before its template or its sampling rate is held for a few seconds, and an exporter that falls
//! silent would otherwise leave it there. Nothing is scaled here. Every table has a bound, stated in [`limits`].
//!
//! Records are read in place, with no allocation for each. The general decoding crates copy every field of every
//! record, which is most of a collector's time, and let a sender decide what is allocated or evicted.

#![forbid(unsafe_code)]

mod counts;
mod decoder;
mod flow;
mod header;
mod ipfix;
pub mod limits;
mod reader;
mod sequence;
mod sflow;
mod uptime;

pub use counts::Counts;
pub use decoder::Decoder;
pub use flow::{Decoded, Discard, Flow, Format, Layer, Packet, Seen};
pub use sflow::discard_reason;
