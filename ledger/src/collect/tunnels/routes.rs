//! Which far end of a tunnel each peer inside it is reached by. Two ends can be beyond different links.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::shares::{Inside, LEAST_HEADERS, Wire, size, sum};
use crate::model::traffic::{Traffic, total};

/// The largest peers that are placed by their size in one window, and the most that are remembered.
const PLACED: usize = 256;
const REMEMBERED: usize = 4096;
/// Each round can rule out more ends, by what the last one placed.
const ROUNDS: usize = 3;

/// By far end, and those whose end is not known.
type Sorted = (BTreeMap<IpAddr, Vec<Inside>>, Vec<Inside>);

fn sort(insides: Vec<Inside>, end_of: impl Fn(Option<IpAddr>) -> Option<IpAddr>) -> Sorted {
    let (mut by_end, mut astray) = Sorted::default();
    for inside in insides {
        match end_of(inside.peer) {
            Some(end) => by_end.entry(end).or_default().push(inside),
            None => astray.push(inside),
        }
    }
    (by_end, astray)
}

pub(super) fn by_table(insides: Vec<Inside>, allowed: &[(IpNet, IpAddr)]) -> Sorted {
    let table: BTreeMap<IpNet, IpAddr> = allowed.iter().map(|(prefix, end)| (prefix.trunc(), *end)).collect();
    let mut lengths: Vec<u8> = table.keys().map(IpNet::prefix_len).collect();
    lengths.sort_unstable_by_key(|&length| Reverse(length));
    lengths.dedup();
    sort(insides, |peer| {
        lengths.iter().find_map(|&length| table.get(&IpNet::new(peer?, length).ok()?.trunc()).copied())
    })
}

/// The ends of a tunnel whose table is inside a program.
#[derive(Debug, Default)]
pub(super) struct Learned(BTreeMap<IpAddr, IpAddr>);

impl Learned {
    /// A peer is placed where only one end moved enough to have carried it, or where it was before and still fits.
    pub fn by_size(&mut self, insides: Vec<Inside>, wires: &BTreeMap<IpAddr, Wire>) -> Sorted {
        let mut room: BTreeMap<IpAddr, [u64; 2]> =
            wires.iter().map(|(&end, wire)| (end, wire.traffic().map(|own| own.bytes))).collect();
        let all = total(room.values().flatten().copied());
        let main = room.iter().find(|(_, own)| total(**own) >= all - all / 50).map(|(&end, _)| end);
        let mut peers: BTreeMap<IpAddr, [Traffic; 2]> = BTreeMap::new();
        for (peer, traffic) in insides.iter().filter_map(|inside| Some((inside.peer?, inside.traffic))) {
            peers.entry(peer).and_modify(|own| *own = sum([*own, traffic])).or_insert(traffic);
        }
        let mut open: Vec<_> =
            peers.into_iter().map(|(peer, own)| (peer, own.map(|one| size(one, LEAST_HEADERS)))).collect();
        open.sort_by_key(|(_, need)| Reverse(total(*need)));
        open.truncate(PLACED);
        if self.0.len() > REMEMBERED {
            self.0.clear();
        }
        let mut placed = BTreeMap::new();
        for _ in 0..ROUNDS {
            open.retain(|&(peer, need)| {
                let fits = |own: &[u64; 2]| (0..2).all(|way| need[way] <= own[way].saturating_add(total(need) / 10));
                let mut ends = room.iter().filter(|(_, own)| fits(own)).map(|(&end, _)| end);
                let before = self.0.get(&peer).copied().filter(|end| room.get(end).is_some_and(fits));
                let Some(end) = before.or_else(|| ends.next().filter(|_| ends.next().is_none())) else { return true };
                room.entry(end).and_modify(|own| *own = [0, 1].map(|way| own[way].saturating_sub(need[way])));
                placed.insert(peer, end);
                false
            });
        }
        self.0.extend(&placed);
        // With nothing on the wire yet, what was put in is waiting for the end that it last had.
        let waiting = |peer| self.0.get(&peer).copied().filter(|_| wires.is_empty());
        sort(insides, |peer| peer.and_then(|peer| placed.get(&peer).copied().or_else(|| waiting(peer))).or(main))
    }
}
