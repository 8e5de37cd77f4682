//! Names a virtual machine's bytes after its tap's process, and tells them from those that it only routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::cardinality::Owners;
use super::classify::{Addresses, Count, Counts, Ends, StandIn};
use crate::model::owner::{Kind, Owner};
use crate::model::prefixes::is_routable;
use crate::model::traffic::{add, total};

/// A guest is a router if one part in this many of its bytes is for addresses that are not its own. What it then passes
/// on under its own address may be the same bytes after NAT.
const ROUTER: u64 = 4;

/// What tells one guest from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Guest<'a> {
    /// It can have several taps.
    Named(&'a Owner),
    OnTap(u32),
    At(IpAddr),
}

struct Hypervisor<'a> {
    host: &'a Addresses,
    /// The process that holds each tap, with the guest's name if it has one.
    holders: &'a BTreeMap<u32, Owner>,
    /// The first address of the guest on each tap.
    usual: BTreeMap<u32, IpAddr>,
}

/// A guest of which only the address is known.
pub fn by_address(address: IpAddr) -> Owner {
    Owner { guest: Some(address.to_string().into()), guest_address: Some(address), ..Owner::of_kind(Kind::Forwarded) }
}

fn local(count: &Count) -> Option<IpAddr> {
    if let Ends::Ip { local, .. } = count.ends { Some(local) } else { None }
}

/// The own address of the guest whose bytes these are, if the wire had the host's.
pub fn behind_nat(count: &Count, host: &Addresses) -> Option<IpAddr> {
    let is_translated = || local(count).is_some_and(|local| host.is_own(local));
    match count.stand_in? {
        StandIn::GuestAt(address) if is_translated() => Some(address.into()),
        StandIn::Guest(tap) if is_translated() => {
            let on_its_tap = host.guests.iter().filter(|(_, own)| **own == Some(tap));
            on_its_tap.map(|(&address, _)| address).find(|&address| is_routable(address))
        }
        _ => None,
    }
}

impl<'a> Hypervisor<'a> {
    fn guest_of(&self, count: &Count) -> Option<Guest<'a>> {
        let tap = match count.stand_in {
            Some(StandIn::Guest(tap)) => tap,
            Some(StandIn::GuestAt(address)) => match self.host.guests.get(&address.into())? {
                Some(tap) => *tap,
                None => return Some(Guest::At(address.into())),
            },
            _ => {
                (*self
                    .host
                    .guests
                    .get(&local(count).filter(|&own| count.owner.is_none() && !self.host.is_own(own))?)?)?
            }
        };
        Some(self.holders.get(&tap).filter(|holder| holder.guest.is_some()).map_or(Guest::OnTap(tap), Guest::Named))
    }

    /// The address at this end, unless it is the host's after NAT or tells nothing.
    fn address_of(&self, count: &Count) -> Option<IpAddr> {
        local(count).filter(|&own| is_routable(own) && !own.is_multicast() && !self.host.is_own(own))
    }

    fn is_routed(&self, count: &Count) -> bool {
        self.address_of(count).is_some_and(|address| !self.host.guests.contains_key(&address))
    }

    /// With no process, and behind the host's own address, it is the host's kernel that sends.
    fn owner(&self, guest: Guest, guest_address: Option<IpAddr>) -> Option<Owner> {
        let (holder, address) = match guest {
            Guest::Named(owner) => return Some(Owner { guest_address, ..owner.clone() }),
            Guest::OnTap(tap) => (self.holders.get(&tap), self.usual.get(&tap).copied()),
            Guest::At(address) => (None, Some(address)),
        };
        let bare = Owner::of_kind(if guest_address.is_some() { Kind::Forwarded } else { Kind::Kernel });
        let guest = address.map(|address| address.to_string().into());
        (guest.is_some() || holder.is_some()).then(|| Owner { guest, guest_address, ..holder.cloned().unwrap_or(bare) })
    }
}

/// `holders` are by their taps' indexes.
pub fn name(counts: &mut Counts, holders: &BTreeMap<u32, Owner>, host: &Addresses, owners: &mut Owners) {
    if holders.is_empty() && host.guests.is_empty() {
        return;
    }
    let routable = host.guests.iter().rev().filter(|(address, _)| is_routable(**address));
    let usual = routable.filter_map(|(&address, &tap)| Some((tap?, address))).collect();
    let hypervisor = Hypervisor { host, holders, usual };
    // Each guest's own bytes, and those that it routed.
    let mut moved: BTreeMap<Guest, [u64; 2]> = BTreeMap::new();
    for count in counts.values().flatten() {
        if let Some(guest) = hypervisor.guest_of(count) {
            let sums = moved.entry(guest).or_default();
            add(&mut sums[usize::from(hypervisor.is_routed(count))], total([count.rx.bytes, count.tx.bytes]));
        }
    }
    for count in counts.values_mut().flatten() {
        let Some(guest) = hypervisor.guest_of(count) else { continue };
        let [own, routed] = moved[&guest];
        let owner = if hypervisor.is_routed(count) || (count.is_passed_on && routed > total([own, routed]) / ROUTER) {
            let name = hypervisor.owner(guest, None).and_then(|owner| owner.guest);
            Some(Owner { program: name.map(|name| format!("by guest {name}")), ..Owner::of_kind(Kind::Forwarded) })
        } else {
            hypervisor.owner(guest, hypervisor.address_of(count))
        };
        count.owner = owner.map(|owner| owners.intern(&owner));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::traffic::Traffic;

    /// Counts of this size have a TTL that no router has lowered.
    const UNTOUCHED: u64 = 900;

    /// What each of these local addresses' bytes is called, and the guest's address that goes with it.
    fn named(holder: Option<Owner>, moved: &[(&str, u64)]) -> Vec<(String, Option<String>, bool)> {
        let count = |&(local, bytes): &(&str, u64)| Count {
            stand_in: Some(StandIn::Guest(7)),
            is_passed_on: bytes != UNTOUCHED,
            ends: Ends::Ip { local: local.parse().unwrap(), peer: [198, 19, 0, 1].into() },
            tx: Traffic { bytes, frames: 1, padding: 0 },
            ..Count::default()
        };
        let mut counts = Counts::from([(2, moved.iter().map(count).collect())]);
        let holders = holder.map(|holder| (7, holder)).into_iter().collect();
        let guests = [([198, 18, 1, 9].into(), Some(7))].into();
        let host = Addresses { own: vec!["198.18.1.2/24".parse().unwrap()], guests };
        let mut owners = Owners::default();
        name(&mut counts, &holders, &host, &mut owners);
        let owners = counts[&2].iter().map(|count| &owners.list()[count.owner.unwrap()]);
        owners.map(|owner| (owner.what(), owner.workload(), owner.guest_address.is_some())).collect()
    }

    fn qemu() -> Option<Owner> {
        Some(Owner { program: Some("qemu".into()), guest: Some("web1".into()), ..Owner::of_kind(Kind::Process) })
    }

    #[test]
    fn a_guest_has_its_process_or_else_its_address_and_keeps_that_only_where_the_wire_had_it() {
        let both = [("198.18.1.9", 100), ("198.18.1.2", 100)];
        let each = |what: &str, name: &str| [true, false].map(|own| (what.into(), Some(name.into()), own));
        assert_eq!(named(qemu(), &both), each("qemu", "guest web1"));
        assert_eq!(named(None, &both), each("unknown program", "guest 198.18.1.9"));
    }

    #[test]
    fn what_a_guest_routes_is_forwarded_and_if_that_is_much_so_is_what_it_may_have_translated() {
        let forwarded = ("forwarded by guest web1".to_owned(), None, false);
        let little = named(qemu(), &[("198.18.1.9", 1000), ("198.18.7.7", 10)]);
        assert_eq!(little, [("qemu".into(), Some("guest web1".into()), true), forwarded.clone()]);
        assert_eq!(named(qemu(), &[("198.18.1.9", 1000), ("198.18.7.7", 1000)]), [forwarded.clone(), forwarded]);
        assert_eq!(named(qemu(), &[("198.18.1.9", UNTOUCHED), ("198.18.7.7", 1000)]), little);
    }
}
