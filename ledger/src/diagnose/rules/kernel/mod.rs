//! What the kernel's own stack dropped, as its tracepoint, its counters and its log tell.

mod dropped;
mod filters;
mod memory;
mod mtu;
mod paths;
mod rest;
#[cfg(test)]
mod tests;
mod timeouts;
mod unseen;

pub use dropped::Dropped;
pub use filters::blocked;
pub use unseen::{blind, ruled_out};

use super::Inquiry;
use crate::diagnose::diagnosis::CauseKind;

/// Whether a cause of this kind names the very programs that it hurt, so that none need be guessed from the traffic.
pub fn knows_its_victims(kind: CauseKind) -> bool {
    use CauseKind::*;
    matches!(kind, FirewallDrop | ConntrackFull | ReversePath | NoRoute | NeighbourFailure | BadChecksum | RdmaLoss)
}

/// Before the rules for an interface's queues, since some of these drops are in its counters too.
pub fn find(inquiry: &mut Inquiry) {
    filters::conntrack(inquiry);
    filters::firewall(inquiry);
    paths::find(inquiry);
    mtu::oversized(inquiry);
    memory::find(inquiry);
}

/// After all other rules, since TCP times out for any of their causes.
pub fn finish(inquiry: &mut Inquiry) {
    rest::queues(inquiry);
    rest::busy_sockets(inquiry);
    rest::by_name(inquiry);
    timeouts::find(inquiry);
    rest::note(inquiry);
}
