//! Which far end of a tunnel each peer inside it is reached by. Two ends can be beyond different links.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::shares::{Inside, Wire, explains, size, sum};
use crate::model::traffic::{Traffic, total};

/// The largest peers that are placed by their size in one window, and the most that are remembered.
const PLACED: usize = 256;
const REMEMBERED: usize = 4096;
/// Each round can rule out more ends, by what the last one placed.
const ROUNDS: usize = 3;
/// What the leanest tunnel adds to a packet: Ethernet, IP and UDP.
const HEADERS: u64 = 42;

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

/// Bytes received and sent.
type Bytes = [u64; 2];

/// What each far end moved that no peer has been found for.
struct Room {
    ends: BTreeMap<IpAddr, Bytes>,
    placed: BTreeMap<IpAddr, IpAddr>,
}

fn fits(need: Bytes, room: Bytes) -> bool {
    (0..2).all(|way| need[way] <= room[way].saturating_add(total(need) / 10))
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

impl Room {
    fn place(&mut self, (peer, need): (IpAddr, Bytes), end: IpAddr) {
        self.ends.entry(end).and_modify(|own| *own = [0, 1].map(|way| own[way].saturating_sub(need[way])));
        self.placed.insert(peer, end);
    }

    /// Places those that only one end moved enough to have carried, or that still fit where they were `before`.
    fn place_by_size(&mut self, open: &mut Vec<(IpAddr, Bytes)>, before: &BTreeMap<IpAddr, IpAddr>) {
        for _ in 0..ROUNDS {
            open.retain(|&(peer, need)| {
                let has_room = |end: &IpAddr| self.ends.get(end).is_some_and(|&room| fits(need, room));
                let end = before
                    .get(&peer)
                    .copied()
                    .filter(has_room)
                    .or_else(|| only(self.ends.keys().copied().filter(has_room)));
                end.map(|end| self.place((peer, need), end)).is_none()
            });
        }
    }

    /// Places a peer where it is the only one whose size is just that of what an end has left.
    fn place_what_matches(&mut self, open: &mut Vec<(IpAddr, Bytes)>) {
        for (end, room) in self.ends.clone() {
            let matches = |&(_, need): &(IpAddr, Bytes)| fits(need, room) && explains(total(need), total(room));
            if let Some(one) = only(open.iter().copied().filter(matches)) {
                self.place(one, end);
                open.retain(|other| *other != one);
            }
        }
    }
}

/// The ends of a tunnel whose table is inside a program.
#[derive(Debug, Default)]
pub(super) struct Learned(BTreeMap<IpAddr, IpAddr>);

/// The least that each peer's packets are on the wire, the largest first.
fn needs(insides: &[Inside]) -> Vec<(IpAddr, Bytes)> {
    let mut peers: BTreeMap<IpAddr, [Traffic; 2]> = BTreeMap::new();
    for (peer, traffic) in insides.iter().filter_map(|inside| Some((inside.peer?, inside.traffic))) {
        peers.entry(peer).and_modify(|own| *own = sum([*own, traffic])).or_insert(traffic);
    }
    let mut needs: Vec<_> = peers.into_iter().map(|(peer, own)| (peer, own.map(|one| size(one, HEADERS)))).collect();
    needs.sort_by_key(|(_, need)| Reverse(total(*need)));
    needs
}

impl Learned {
    pub fn by_size(&mut self, insides: Vec<Inside>, wires: &BTreeMap<IpAddr, Wire>) -> Sorted {
        if wires.is_empty() {
            // What was put in is waiting for the end that it last had.
            return sort(insides, |peer| self.0.get(&peer?).copied());
        }
        let ends: BTreeMap<_, _> =
            wires.iter().map(|(&end, wire)| (end, wire.traffic().map(|own| own.bytes))).collect();
        let (all, sent) = (total(ends.values().flatten().copied()), total(ends.values().map(|own| own[1])));
        let needs = needs(&insides);
        let offered = total(needs.iter().map(|(_, need)| need[1]));
        let main = ends.iter().find(|(_, own)| total(**own) >= all - all / 50).map(|(&end, _)| end);
        let main = main.filter(|_| total(needs.iter().flat_map(|(_, need)| *need)) >= all / 2);
        // If more went in than came out, a peer that has never answered may be one that the tunnel cannot reach.
        let is_suspect =
            |(peer, need): &(IpAddr, Bytes)| offered > sent + sent / 20 && need[0] == 0 && !self.0.contains_key(peer);
        let (mut suspects, mut open): (Vec<_>, Vec<_>) = needs.into_iter().partition(is_suspect);
        let smallest = open.split_off(open.len().min(PLACED));
        let mut room = Room { ends, placed: BTreeMap::new() };
        room.place_by_size(&mut open, &self.0);
        room.place_what_matches(&mut suspects);
        if self.0.len() > REMEMBERED {
            self.0.clear();
        }
        self.0.extend(&room.placed);
        // The rest can only have gone by the one end that matters, though it did not carry all that they sent.
        let is_unexplained = |room: &Room, end| total(room.ends[end]) > all / 4;
        if let Some(end) = &main {
            open.into_iter().chain(smallest).for_each(|one| room.place(one, *end));
            if let Some(last) = only(suspects.into_iter()).filter(|_| is_unexplained(&room, end)) {
                room.place(last, *end);
            }
        }
        sort(insides, |peer| peer.map_or(main, |peer| room.placed.get(&peer).copied()))
    }
}
