//! Where an address is, and whether an agent answers for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::host_sample::{Peer, Rack};

/// Prefixes, each with its site. The longest match wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefixes {
    sites: BTreeMap<IpNet, String>,
    lengths: BTreeSet<u8>,
}

impl Prefixes {
    pub fn new(prefixes: impl IntoIterator<Item = (IpNet, String)>) -> Self {
        let sites: BTreeMap<_, _> = prefixes.into_iter().map(|(prefix, site)| (prefix.trunc(), site)).collect();
        Self { lengths: sites.keys().map(IpNet::prefix_len).collect(), sites }
    }

    /// The longest prefix that holds all of `net`.
    pub fn find(&self, net: impl Into<IpNet>) -> Option<(IpNet, &str)> {
        let net = net.into();
        self.lengths.range(..=net.prefix_len()).rev().find_map(|&length| {
            let prefix = IpNet::new(net.addr(), length).ok()?.trunc();
            self.sites.get(&prefix).map(|site| (prefix, site.as_str()))
        })
    }

    pub fn site(&self, net: impl Into<IpNet>) -> Option<&str> {
        self.find(net).map(|(_, site)| site)
    }

    pub fn iter(&self) -> impl Iterator<Item = (IpNet, &str)> {
        self.sites.iter().map(|(prefix, site)| (*prefix, site.as_str()))
    }
}

/// What the books need to know of a peer once its address is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    pub has_agent: bool,
    /// Where its agent is, if that is not where its prefix is.
    pub site: Option<String>,
    pub rack: Rack,
}

/// What the server tells an agent, so that it can fold small peers without losing what the books need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerMap {
    pub prefixes: Prefixes,
    pub seats: BTreeMap<IpAddr, Seat>,
    /// The prefixes of which only the addresses that it asked about are listed. Elsewhere, one that is not has no agent.
    pub unlisted: BTreeSet<IpNet>,
}

impl Prefixes {
    /// The one that an address is folded into: its site's, or else that of all addresses.
    pub fn folding(&self, address: IpAddr) -> IpNet {
        let everything = || IpNet::new(address, 0).expect("0 is a length in both families").trunc();
        self.find(address).map_or_else(everything, |(prefix, _)| prefix)
    }
}

impl PeerMap {
    /// Whether the server tells of this address only when it is asked.
    pub fn needs_asking(&self, address: IpAddr) -> bool {
        !self.unlisted.is_empty() && self.unlisted.contains(&self.prefixes.folding(address))
    }

    /// The group that `address` joins when it is too small to be listed. `None` until the server has told of it.
    pub fn fold(&self, address: IpAddr) -> Option<Peer> {
        let seat = self.seats.get(&address).cloned().or_else(|| (!self.needs_asking(address)).then(Seat::default));
        let Seat { has_agent, site, rack } = seat?;
        Some(Peer::Folded { prefix: self.prefixes.folding(address), has_agent, site, rack })
    }
}

/// Whether routers can carry packets to or from `address`.
pub fn is_routable(address: IpAddr) -> bool {
    let on_segment = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.octets()[..3] == [224, 0, 0],
        IpAddr::V6(v6) => v6.is_unicast_link_local() || (v6.is_multicast() && v6.octets()[1] & 0xf <= 2),
    };
    !(on_segment || address.is_loopback() || address.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_places_an_address_and_a_wider_net_is_not_placed_by_a_part_of_it() {
        let net = |text: &str| text.parse::<IpNet>().unwrap();
        let prefixes = Prefixes::new([(net("198.18.0.0/16"), "ny".into()), (net("198.18.2.0/24"), "chi".into())]);
        assert_eq!(prefixes.site(net("198.18.2.9/32")), Some("chi"));
        assert_eq!(prefixes.site(net("198.18.2.0/23")), Some("ny"));
        assert_eq!(prefixes.site(net("198.18.0.0/15")), None);
        assert_eq!(prefixes.site(net("2001:db8::1/128")), None);
    }
}
