//! The small peers that an agent asks the server about, in a fleet too large for it to be told of all.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::model::host_sample::Peer;
use crate::model::prefixes::PeerMap;

pub const MAX_ASKED: usize = 16_384;
/// A peer is asked about for this many windows after it was last folded, so that the question seldom changes.
const REMEMBERED: u64 = 30;

#[derive(Debug, Default)]
pub struct Asking {
    window: u64,
    /// Each with the window in which it was last folded.
    peers: BTreeMap<IpAddr, u64>,
}

impl Asking {
    /// As [`PeerMap::fold`].
    pub fn fold(&mut self, map: Option<&PeerMap>, address: IpAddr) -> Option<Peer> {
        let map = map?;
        if map.needs_asking(address) && (self.peers.len() < MAX_ASKED || self.peers.contains_key(&address)) {
            self.peers.insert(address, self.window);
        }
        map.fold(address)
    }

    /// Ends a window, and gives the addresses to ask about.
    pub fn question(&mut self) -> impl Iterator<Item = IpAddr> {
        let kept = if self.peers.len() < MAX_ASKED { REMEMBERED } else { 0 };
        self.peers.retain(|_, last| *last + kept >= self.window);
        self.window += 1;
        self.peers.keys().copied()
    }
}
